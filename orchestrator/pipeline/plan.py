"""A pipeline as it is stored, with each agent stored once, and what is worked out from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec

from warmfront.orchestrator.graph import sharing
from warmfront.orchestrator.graph.order import Graph
from warmfront.orchestrator.pipeline.resuming import follows_failures
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import AnyStep, Debate, Loop, Pipeline, Step

_AGENT_FIELDS = {"agent", "agents", "judge", "steps"}


class _StoredPipeline(msgspec.Struct):
    fields: dict[str, Any]
    casts: list[list[str]]


@dataclass(frozen=True)
class Plan:
    pipeline: Pipeline
    casts: list[list[str]]
    """For each step, the blobs of its agents."""
    agents: dict[str, Agent]

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.pipeline)

    @property
    def steps(self) -> dict[str, AnyStep]:
        return self.graph.steps

    @property
    def index(self) -> dict[str, int]:
        return self.graph.index

    @cached_property
    def has_steps_that_always_run(self) -> bool:
        return any(step.always_runs for step in self.steps.values())

    @cached_property
    def failure_takers(self) -> list[str]:
        """After a resume these wait for the steps that they saw fail, so any end may free them."""
        outer = (step for name, step in self.steps.items() if name not in self.graph.loop_of)
        return [step.name for step in outer if follows_failures(step)]

    @cached_property
    def cached_maps(self) -> dict[str, Step]:
        """Those that can share their items' documents. A loop or a cheaper model caches apart."""
        maps = (step for step in self.steps.values() if isinstance(step, Step) and step.map_source)
        plain = (s for s in maps if not (s.cheaper_model or s.name in self.graph.loop_of))
        return {step.name: step for step in plain if step.agent and step.agent.cache.enabled}

    @cached_property
    def system_prompts(self) -> dict[str, sharing.SystemPrompt]:
        return sharing.system_prompts(
            self.agents, Counter(ref for cast in self.casts for ref in cast)
        )

    @cached_property
    def depth(self) -> dict[str, int]:
        return {name: depth for depth, wave in enumerate(self.graph.waves) for name in wave}

    @cached_property
    def followers(self) -> dict[str, list[str]]:
        """For each step, those that its end may make ready."""
        found: dict[str, list[str]] = {name: [] for name in self.steps}
        for name in self.steps:
            for other in (*self.graph.waits_for[name], *self.graph.members(name)):
                found[other].append(name)
        return found

    @cached_property
    def dependants(self) -> dict[str, list[AnyStep]]:
        """Those that need a loop depend on each of its steps."""
        found: dict[str, list[AnyStep]] = {name: [] for name in self.steps}
        for step in self.steps.values():
            for need in step.needs:
                for name in (need, *self.graph.members(need)):
                    found[name].append(step)
        return found

    @cached_property
    def waits_for(self) -> dict[str, list[str]]:
        """The deepest first, which is the likeliest not to have ended."""
        depth, waits = self.depth.__getitem__, self.graph.waits_for
        return {name: sorted(needs, key=depth, reverse=True) for name, needs in waits.items()}

    @cached_property
    def last_use(self) -> dict[Hashable, int]:
        """For each prefix, the depth of the last step that begins with it."""
        return {
            self.system_prompts[agent].prefix: depth
            for name, depth in self.depth.items()
            for agent in self.cast(name)
        }

    @cached_property
    def sections(self) -> dict[str, list[str]]:
        return sharing.sections(self.pipeline, self.graph)

    @cached_property
    def code_numbers(self) -> list[int]:
        """For each step, the place of its first agent in `cast_of(pipeline)`."""
        return [0, *accumulate(map(len, self.casts))]

    def cast(self, step: str) -> list[str]:
        return self.casts[self.index[step]]


def cast_of(definition: Agent | Pipeline) -> list[Agent]:
    if isinstance(definition, Agent):
        return [definition]
    return [agent for step in definition.all_steps for agent in step.cast]


def has_function_conditions(pipeline: Pipeline) -> bool:
    return any(step.functions.keys() - {"function"} for step in pipeline.all_steps)


def encode_pipeline(pipeline: Pipeline, store_agent: Callable[[Agent], str]) -> bytes:
    """The steps of a loop are stored just before it, as in `all_steps`."""
    fields, steps = pipeline.model_dump(mode="json", exclude={"steps"}), pipeline.all_steps
    casts = [list(map(store_agent, step.cast)) for step in steps]
    return msgspec.json.encode(
        _StoredPipeline({**fields, "steps": list(map(_stored, steps))}, casts)
    )


def _stored(step: AnyStep) -> dict[str, Any]:
    # An agent is stored with its step's output type.
    fields = step.model_dump(
        mode="json", exclude=_AGENT_FIELDS | ({"output"} if step.cast else set())
    )
    if isinstance(step, Debate):
        fields["debaters"] = len(step.agents)
    elif isinstance(step, Loop):
        fields["members"] = len(step.steps)
    return fields


def members_of_loops(data: bytes) -> dict[str, list[str]]:
    """From a stored pipeline, without loading its agents."""
    steps = msgspec.json.decode(data, type=_StoredPipeline).fields["steps"]
    loops = ((place, step) for place, step in enumerate(steps) if "members" in step)
    return {
        loop["name"]: [step["name"] for step in steps[place - loop["members"] : place]]
        for place, loop in loops
    }


def decode_pipeline(data: bytes, load_agent: Callable[[str], Agent]) -> Plan:
    stored = msgspec.json.decode(data, type=_StoredPipeline)
    distinct = dict.fromkeys(ref for cast in stored.casts for ref in cast)
    agents = {ref: load_agent(ref) for ref in distinct}
    steps: list[Any] = []
    for fields, refs in zip(stored.fields["steps"], stored.casts, strict=True):
        cast = [agents[ref] for ref in refs]
        if count := fields.pop("members", 0):
            steps[-count:] = [Loop(steps=steps[-count:], **fields)]
        elif count := fields.pop("debaters", 0):
            steps.append(
                Debate(agents=cast[:count], judge=next(iter(cast[count:]), None), **fields)
            )
        else:
            steps.append(Step(agent=next(iter(cast), None), **fields))
    return Plan(Pipeline(**{**stored.fields, "steps": steps}), stored.casts, agents)
