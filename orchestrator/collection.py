"""The state of a step whose runs have ended."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import structs

from warmfront.orchestrator import debates
from warmfront.orchestrator.graph.order import AnyStep
from warmfront.shared.errors import Failure
from warmfront.shared.pipeline import Debate
from warmfront.shared.work import Outcome, StepState

NOT_STARTED = Failure("skipped", "It did not begin: the job stopped, or an earlier map lacks it.")


def collected(step: AnyStep, state: StepState, outcomes: Iterable[Outcome | None]) -> StepState:
    """A debate with turns left is still running."""
    succeeded, said = 0, []
    worst: tuple[int, Failure] | None = None
    for number, outcome in enumerate(outcomes):
        failure = outcome.failure if outcome else NOT_STARTED
        if failure is None:
            succeeded += 1
            said += [outcome.text] if outcome and isinstance(step, Debate) else []
        elif worst is None or _gravity(failure) > _gravity(worst[1]):
            worst = number, failure
    state = structs.replace(state, succeeded=succeeded)

    if worst and (worst[1].stops_job or state.runs - succeeded > state.tolerated):
        number, failure = worst
        if state.kind == "map":
            count = f"{state.runs - succeeded:,} of {state.runs:,} items did not succeed."
            failure = structs.replace(failure, message=f"{count} Item {number}: {failure.message}")
        return structs.replace(state, status="failed", failure=failure)
    if isinstance(step, Debate) and succeeded < debates.turns_in(step):
        return state
    if isinstance(step, Debate) and not step.judge:
        state = structs.replace(state, transcript=debates.transcript(step, said))
    return structs.replace(state, status="succeeded")


def _gravity(failure: Failure) -> tuple[bool, bool]:
    return failure.stops_job, failure is not NOT_STARTED
