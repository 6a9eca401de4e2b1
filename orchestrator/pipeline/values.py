"""What a job's templates can name: its inputs, and the outputs of its steps."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import msgspec

from warmfront.orchestrator.graph.templates import as_text, follow, root_of
from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.shared.records.jobs import JobSpec, Outcome, StepState, run_id
from warmfront.shared.store import Store


def outcomes_of(store: Store, job: str, state: StepState) -> Iterator[Outcome | None]:
    return store.runs.outcomes(run_id(job, state.index, number) for number in range(state.runs))


def value_of(outcome: Outcome | None, missing: Any = None) -> Any:
    if outcome is None or outcome.failure:
        return missing
    return outcome.text if outcome.json is None else json.loads(outcome.json)


def has_output(state: StepState) -> bool:
    return KINDS[state.kind].share_succeeded(state) > 0


class Inputs:
    """Only those that are asked for are parsed, since one may be a map's whole list."""

    def __init__(self, store: Store, blob: str) -> None:
        self._store, self._blob = store, blob
        self._parsed: dict[str, Any] = {}

    @cached_property
    def _raw(self) -> dict[str, msgspec.Raw]:
        return msgspec.json.decode(self._store.blobs.get(self._blob), type=dict[str, msgspec.Raw])

    def at(self, path: str) -> Any:
        name = root_of(path)
        if name not in self._parsed:
            self._parsed[name] = json.loads(bytes(self._raw[name]))
        return follow(self._parsed[name], path)


class Values:
    def __init__(self, store: Store, job: JobSpec, states: Mapping[str, StepState]) -> None:
        self._store, self._job, self._states = store, job.id, states
        self._inputs = Inputs(store, job.inputs)
        self._outputs: dict[str, Any] = {}
        self._texts: dict[str, str] = {}

    def text(self, path: str) -> str:
        if path not in self._texts:
            self._texts[path] = as_text(self._at(path))
        return self._texts[path]

    def items(self, path: str, gap: Any = None) -> Any:
        """For `map_over`. An earlier map's failed items keep their places, as gaps."""
        if path in self._states and KINDS[(state := self._states[path]).kind].has_items:
            return [value_of(one, gap) for one in outcomes_of(self._store, self._job, state)]
        return self._at(path)

    def _at(self, path: str) -> Any:
        name = root_of(path)
        if name not in self._states:
            return self._inputs.at(path)
        if not has_output(state := self._states[name]):
            return f"[Step {name!r} did not succeed, so it has no output.]"
        if name not in self._outputs:
            values = [value_of(one) for one in outcomes_of(self._store, self._job, state)]
            self._outputs[name] = KINDS[state.kind].output(state, values)
        return follow(self._outputs[name], path)
