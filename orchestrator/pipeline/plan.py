"""A pipeline as it is stored, with each agent stored once, and what is worked out from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec

from warmfront.orchestrator.graph import order, sharing
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import AnyStep, Debate, Pipeline, Step

_AGENT_FIELDS = {"agent", "agents", "judge", "output"}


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
    def steps(self) -> dict[str, AnyStep]:
        return {step.name: step for step in self.pipeline.steps}

    @cached_property
    def system_prompts(self) -> dict[str, sharing.SystemPrompt]:
        return sharing.system_prompts(
            self.agents, Counter(ref for cast in self.casts for ref in cast)
        )

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.steps)}

    @cached_property
    def depth(self) -> dict[str, int]:
        waves = order.waves(self.pipeline)
        return {name: depth for depth, wave in enumerate(waves) for name in wave}

    @cached_property
    def dependants(self) -> dict[str, list[AnyStep]]:
        found: dict[str, list[AnyStep]] = {name: [] for name in self.steps}
        for step in self.pipeline.steps:
            for need in step.needs:
                found[need].append(step)
        return found

    @cached_property
    def needs(self) -> dict[str, list[str]]:
        """The deepest first, which is the likeliest not to have ended."""
        depth = self.depth.__getitem__
        return {n: sorted(step.needs, key=depth, reverse=True) for n, step in self.steps.items()}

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
        return sharing.sections(self.pipeline)

    @cached_property
    def code_numbers(self) -> list[int]:
        """For each step, the place of its first agent in `cast_of(pipeline)`."""
        return [0, *accumulate(map(len, self.casts))]

    def cast(self, step: str) -> list[str]:
        return self.casts[self.index[step]]


def cast_of(definition: Agent | Pipeline) -> list[Agent]:
    if isinstance(definition, Agent):
        return [definition]
    return [agent for step in definition.steps for agent in step.cast]


def encode_pipeline(pipeline: Pipeline, store_agent: Callable[[Agent], str]) -> bytes:
    fields = pipeline.model_dump(mode="json", exclude={"steps": {"__all__": _AGENT_FIELDS}})
    for stored, step in zip(fields["steps"], pipeline.steps, strict=True):
        if isinstance(step, Debate):
            stored["debaters"] = len(step.agents)
    casts = [list(map(store_agent, step.cast)) for step in pipeline.steps]
    return msgspec.json.encode(_StoredPipeline(fields, casts))


def decode_pipeline(data: bytes, load_agent: Callable[[str], Agent]) -> Plan:
    stored = msgspec.json.decode(data, type=_StoredPipeline)
    distinct = dict.fromkeys(ref for cast in stored.casts for ref in cast)
    agents = {ref: load_agent(ref) for ref in distinct}
    steps: list[AnyStep] = []
    for fields, refs in zip(stored.fields["steps"], stored.casts, strict=True):
        cast = [agents[ref] for ref in refs]
        if count := fields.pop("debaters", 0):
            steps.append(
                Debate(agents=cast[:count], judge=next(iter(cast[count:]), None), **fields)
            )
        else:
            steps.append(Step(agent=cast[0], **fields))
    return Plan(Pipeline(**{**stored.fields, "steps": steps}), stored.casts, agents)
