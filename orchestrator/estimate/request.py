"""Checks what an estimate is asked for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, TypedDict

from pydantic import Field, NonNegativeInt

from warmfront.orchestrator.client.submission import DueSeconds
from warmfront.orchestrator.graph.checks import check
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.base import Definition
from warmfront.shared.definitions.pipeline import Pipeline, Step
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records import documents

Count = Annotated[NonNegativeInt, Field(le=10**9)]


class EstimateOptions(TypedDict, total=False):
    finish_within_seconds: float | None
    """Unset, a day."""
    output_tokens: int | Mapping[str, int] | None
    """An answer's length with its thinking, for every step or by step."""
    items: Mapping[str, int]
    """By step, for a map over a list that an earlier step will make."""
    batch_hit_rate: float | None


class CheckedEstimateOptions(Definition):
    finish_within_seconds: DueSeconds | None = None
    output_tokens: Count | dict[str, Count] | None = None
    items: dict[str, Count] = Field(default_factory=dict)
    batch_hit_rate: Annotated[float, Field(ge=0, le=1)] | None = None


def as_pipeline(
    definition: Agent | Pipeline, given: Mapping[str, Any] | str | None
) -> tuple[Pipeline, dict[str, Any]]:
    """With its inputs as the workers would read them. An agent's task is the one step, `task`."""
    if isinstance(definition, Agent) and isinstance(given, str):
        step = Step("task", agent=definition, task="{{text}}")
        definition, given = Pipeline(name=definition.name, steps=[step]), {"text": given}
    if not (isinstance(definition, Pipeline) and isinstance(given, Mapping | None)):
        raise InvalidRequest("estimate takes a Pipeline and its inputs, or an Agent and its task.")
    inputs = documents.decode(documents.Encoder("the inputs").encode(dict(given or {})))
    check(definition, inputs)
    return definition, inputs
