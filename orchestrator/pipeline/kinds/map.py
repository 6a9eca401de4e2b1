"""One run for each item of a list."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from warmfront.orchestrator.pipeline.kinds.agent import AgentKind
from warmfront.shared.definitions.pipeline import Step
from warmfront.shared.records.jobs import StepState


class MapKind(AgentKind[Step]):
    has_items = True

    def width(self, step: Step, runs: int) -> int:
        return min(step.concurrency, runs)

    def tolerated(self, step: Step, states: Mapping[str, StepState]) -> int:
        """The items that an earlier map was allowed to lose are excused too."""
        source = states.get(step.map_source or "")
        gaps = source.runs - source.succeeded if source and source.status == "succeeded" else 0
        return step.max_failed_items + gaps

    def explain(self, state: StepState, number: int, message: str) -> str:
        count = f"{state.runs - state.succeeded:,} of {state.runs:,} items did not succeed."
        return f"{count} Item {number}: {message}"

    def share_succeeded(self, state: StepState) -> float:
        return 1 if state.status == "succeeded" else state.succeeded / max(state.runs, 1)

    def output(self, state: StepState, values: list[Any]) -> Any:
        return values
