"""A pipeline as it is stored, with each agent stored once, and what is worked out from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from warmfront.orchestrator.graph import sharing
from warmfront.orchestrator.graph.order import AnyStep
from warmfront.shared.agent import Agent
from warmfront.shared.pipeline import Debate, Pipeline, Step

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
    def voices(self) -> dict[str, sharing.Voice]:
        return sharing.voices(self.agents)

    @cached_property
    def sections(self) -> dict[str, list[str]]:
        return sharing.sections(self.pipeline)

    def code_number(self, step_index: int, member: int) -> int:
        """An agent's place in `cast_of(pipeline)`."""
        return sum(map(len, self.casts[:step_index])) + member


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
    agents = {ref: load_agent(ref) for ref in {ref for cast in stored.casts for ref in cast}}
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
