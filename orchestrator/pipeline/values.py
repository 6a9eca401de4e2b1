"""What a job's steps can name: its inputs, and the outputs of other steps."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from warmfront.orchestrator.graph.order import Graph, was_left_out
from warmfront.orchestrator.graph.templates import GAP, SKIPPED, follow, root_of
from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.shared.records import documents
from warmfront.shared.records.jobs import JobSpec, Outcome, StepState
from warmfront.shared.records.messages import Media
from warmfront.shared.store import Store


@dataclass(frozen=True)
class Absent:
    """In place of the output of a step that has none."""

    text: str


def outcomes_of(store: Store, job: str, state: StepState) -> Iterator[Outcome | None]:
    return store.runs.outcomes(state.run_ids(job))


def value_of(outcome: Outcome | None, form: Callable[[Media], Any] = lambda media: media) -> Any:
    if outcome is None or outcome.failure or outcome.skipped:
        return None
    if outcome.json is None:
        return outcome.text
    return documents.decode(outcome.json, form) if outcome.returned else json.loads(outcome.json)


def share_succeeded(state: StepState) -> float:
    return 0 if state.status == "skipped" else KINDS[state.kind].share_succeeded(state)


def has_output(state: StepState) -> bool:
    return share_succeeded(state) > 0


class Inputs:
    """Only those that are asked for are parsed, since one may be a map's whole list."""

    def __init__(self, store: Store, blob: str) -> None:
        self._store, self._blob = store, blob
        self._parsed: dict[str, Any] = {}

    @cached_property
    def raw(self) -> dict[str, msgspec.Raw]:
        return msgspec.json.decode(self._store.blobs.get(self._blob), type=dict[str, msgspec.Raw])

    def at(self, path: str) -> Any:
        name = root_of(path)
        if name not in self._parsed:
            self._parsed[name] = documents.decode(bytes(self.raw[name]))
        return follow(self._parsed[name], path)


class Values:
    """`reader` is the step that asks. In a loop it sees later steps as they last ran."""

    def __init__(
        self, store: Store, job: JobSpec, graph: Graph, states: Mapping[str, StepState]
    ) -> None:
        self._store, self._job, self._graph, self.states = store, job.id, graph, states
        self._inputs = Inputs(store, job.inputs)
        self._outputs: dict[Hashable, Any] = {}

    @cached_property
    def names(self) -> set[str]:
        return {*self._graph.steps, *self._inputs.raw}

    def at(self, path: str, reader: str) -> Any:
        name = root_of(path)
        if name not in self.states:
            return self._inputs.at(path)
        if (state := self.state_of(name, reader)) is None:
            return Absent(f"[Step {name!r} has not run yet.]")
        if not has_output(state):
            why = "was skipped" if was_left_out(state) else "did not succeed"
            return Absent(f"[Step {name!r} {why}, so it has no output.]")
        if (identity := self.identity(name, reader)) not in self._outputs:
            self._outputs[identity] = self._output(name, state)
        return follow(self._outputs[identity], path)

    def identity(self, path: str, reader: str) -> Hashable:
        """Tells a value from the one that had its path in another round."""
        state = self.state_of(name, reader) if (name := root_of(path)) in self.states else None
        return path, state and (state.first, state.round, state.status)

    def state_of(self, name: str, reader: str) -> StepState | None:
        graph, state = self._graph, self.states[name]
        is_later = graph.are_in_one_loop(name, reader) and not graph.comes_before(name, reader)
        return state.previous if is_later else state

    def items(self, path: str, reader: str) -> Any:
        """For `map_over`. The items that an earlier map lost or skipped keep their places."""
        if path in self.states and KINDS[(state := self.states[path]).kind].has_items:
            return list(map(_as_item, outcomes_of(self._store, self._job, state)))
        return self.at(path, reader)

    def _output(self, name: str, state: StepState) -> Any:
        if members := self._graph.members(name):
            values = ((member, self.at(member, name)) for member in members)
            outputs = {member: None if isinstance(v, Absent) else v for member, v in values}
            return {**outputs, "rounds": state.round, "ended_by": state.ended_by}
        outcomes = outcomes_of(self._store, self._job, state)
        return KINDS[state.kind].output(state, list(map(value_of, outcomes)))


def _as_item(outcome: Outcome | None) -> Any:
    if outcome is None or outcome.failure:
        return GAP
    return SKIPPED if outcome.skipped else value_of(outcome)
