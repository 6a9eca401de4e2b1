"""One run, of an agent or a function. It is the base of the other kinds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from warmfront.shared.definitions.pipeline import AnyStep
from warmfront.shared.records.jobs import Outcome, StepState

S = TypeVar("S", bound=AnyStep)


class Turn(NamedTuple):
    """What sets one run apart from the others of its step."""

    member: int = 0
    """Its agent's place in the step's cast."""
    session: str = ""
    """Ends the id of a session that outlasts the run. Empty if the session is the run's own."""
    opens_session: bool = True
    has_next: bool = False


class AgentKind(Generic[S]):
    is_sequential = False
    """Whether it makes one run in each wave, until it says that it is complete."""
    has_items = False
    """Whether each run has a result of its own, so that the output is a list."""

    @property
    def has_many_runs(self) -> bool:
        return self.is_sequential or self.has_items

    # What runs it makes. `said` holds the answers of a sequential step's earlier runs.

    def said(self, step: S, outcomes: Iterable[Outcome | None]) -> list[str]:
        return []

    def turn(self, step: S, number: int) -> Turn:
        return Turn()

    def message(self, step: S, task: str, said: Sequence[str]) -> str:
        return task

    def width(self, step: S, runs: int) -> int:
        return 1

    def tolerated(self, step: S, states: Mapping[str, StepState]) -> int:
        """How many of its runs need not succeed."""
        return 0

    # When it has ended.

    def completed(self, step: S, state: StepState, said: Sequence[str]) -> StepState:
        """For a sequential step whose runs have all succeeded so far."""
        return state

    def explain(self, state: StepState, number: int, message: str) -> str:
        """The step's failure, from that of one run."""
        return message

    def share_succeeded(self, state: StepState) -> float:
        return float(state.status == "succeeded")

    # What its output is.

    def output(self, state: StepState, values: list[Any]) -> Any:
        return state.transcript or values[-1]
