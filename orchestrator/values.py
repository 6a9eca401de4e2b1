"""What a job's templates can name: its inputs, and the outputs of its steps."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from warmfront.orchestrator.graph.templates import follow, root_of
from warmfront.shared.store import Store
from warmfront.shared.work import JobSpec, Outcome, StepState, run_id


def outcomes_of(store: Store, job: str, state: StepState) -> Iterator[Outcome | None]:
    return store.runs.outcomes(run_id(job, state.index, number) for number in range(state.runs))


def value_of(outcome: Outcome | None) -> Any:
    if outcome is None or outcome.failure:
        return None
    return outcome.text if outcome.json is None else json.loads(outcome.json)


class Values:
    def __init__(self, store: Store, job: JobSpec, states: Mapping[str, StepState]) -> None:
        self._store = store
        self._job = job
        self._states = states
        self._outputs: dict[str, Any] = {}

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        inputs: dict[str, Any] = json.loads(self._store.blobs.get(self._job.inputs))
        return inputs

    def at(self, path: str) -> Any:
        name = root_of(path)
        if name not in self._states:
            return follow(self._inputs[name], path)
        state = self._states[name]
        if state.status != "succeeded" and not (state.kind == "map" and state.succeeded):
            return f"[Step {name!r} did not succeed, so it has no output.]"
        if name not in self._outputs:
            values = [value_of(one) for one in outcomes_of(self._store, self._job.id, state)]
            self._outputs[name] = values if state.kind == "map" else state.transcript or values[-1]
        return follow(self._outputs[name], path)

    def items(self, path: str) -> Any:
        """For `map_over`. Failed items of an earlier map are left out."""
        value, state = self.at(path), self._states.get(path)
        if state and state.kind == "map" and isinstance(value, list):
            return [item for item in value if item is not None]
        return value
