"""The states of a job's steps, and how a step's status follows from its runs."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping
from typing import Any

from msgspec import structs

from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.orchestrator.pipeline.plan import Plan
from warmfront.shared.definitions.pipeline import AnyStep
from warmfront.shared.errors import Failure
from warmfront.shared.records.jobs import Outcome, StepState, StepStatus
from warmfront.shared.store import Store


class StepStates(Mapping[str, StepState]):
    def __init__(self, store: Store, job: str, plan: Plan) -> None:
        self._store, self._job, self._plan = store, job, plan
        self._known: dict[str, StepState] = {}
        self.changed: dict[str, StepState] = {}

    def __getitem__(self, name: str) -> StepState:
        if name not in self._plan.steps:
            raise KeyError(name)
        return self.read([name])[name]

    def __contains__(self, name: object) -> bool:
        return name in self._plan.steps

    def __iter__(self) -> Iterator[str]:
        return iter(self._plan.steps)

    def __len__(self) -> int:
        return len(self._plan.steps)

    def read(self, names: Iterable[str]) -> dict[str, StepState]:
        """Reads the states that are not known yet, in one round trip."""
        names = list(names)
        missing = [name for name in names if name not in self._known]
        stored = self._store.wave_locks.steps(self._job, missing)
        self._known.update({name: stored.get(name) or self._first(name) for name in missing})
        return {name: self._known[name] for name in names}

    def items(self) -> ItemsView[str, StepState]:
        return self.read(self).items()

    def _first(self, name: str) -> StepState:
        return StepState(index=self._plan.index[name], kind=self._plan.steps[name].kind)

    def set(self, name: str, state: StepState | None = None, **changes: Any) -> None:
        self._known[name] = self.changed[name] = structs.replace(state or self[name], **changes)


NOT_STARTED = Failure("skipped", "It did not begin: the job stopped, or an earlier map lacks it.")


def never_began(failure: Failure | None) -> bool:
    """Of an item that an earlier map lacks, or whose condition failed."""
    return failure is not None and (failure == NOT_STARTED or "condition" in failure.details)


def status_of(state: StepState, succeeded: int, ended: int) -> StepStatus:
    """By its runs, since the stored status changes only when the whole wave has ended."""
    if state.status != "running" or ended < state.runs or state.kind == "loop":
        return state.status
    if state.runs - succeeded > state.tolerated:
        return "failed"
    return "running" if KINDS[state.kind].is_sequential else "succeeded"


def settled(state: StepState, outcomes: Iterable[Outcome | None]) -> StepState:
    """A running step's state, once no more of its runs will end."""
    failures = [outcome.failure if outcome else NOT_STARTED for outcome in outcomes]
    state = structs.replace(state, succeeded=failures.count(None))
    status = status_of(state, state.succeeded, state.runs)
    numbered = ((number, failure) for number, failure in enumerate(failures) if failure)
    number, worst = max(numbered, key=lambda one: _gravity(one[1]), default=(0, None))
    if worst and (worst.stops_job or status == "failed"):
        message = KINDS[state.kind].explain(state, number, worst.message)
        return structs.replace(
            state, status="failed", failure=structs.replace(worst, message=message)
        )
    return structs.replace(state, status=status)


def collected(step: AnyStep, state: StepState, outcomes: Iterable[Outcome | None]) -> StepState:
    """As `settled`, and a sequential step that has made its last run ends too."""
    kind = KINDS[state.kind]
    if not kind.is_sequential:
        return settled(state, outcomes)
    state = settled(state, ended := list(outcomes))
    said = [outcome.text for outcome in ended if outcome]
    return state if state.failure else kind.completed(step, state, said)


def _gravity(failure: Failure) -> tuple[bool, bool]:
    return failure.stops_job, failure != NOT_STARTED


def gravest(states: Mapping[str, StepState]) -> Failure | None:
    """Of the steps' failures, one that every other step would have met too comes first."""
    failures = [
        structs.replace(s.failure, message=f"Step {name!r} failed: {s.failure.message}")
        for name, s in states.items()
        if s.failure
    ]
    return max(failures, key=lambda f: (f.stops_job, f.kind != "skipped"), default=None)
