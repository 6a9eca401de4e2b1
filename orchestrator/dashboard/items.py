"""Which of a step's runs did not succeed, whether they failed or never began."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from warmfront.shared.store import Store


class Losses(NamedTuple):
    failed: list[str]
    not_begun: list[str]
    """The job stopped first, or an earlier map lacks their items."""

    @property
    def runs(self) -> list[str]:
        return [*self.failed, *self.not_begun]


def losses_among(store: Store, runs: Sequence[str], *, is_over: bool) -> Losses:
    """Until the step is over, a run that has not begun still may."""
    states = dict(zip(runs, store.runs.states(runs), strict=True))
    skipped = [run for run, state in states.items() if state == "skipped"]
    for run, outcome in zip(skipped, store.runs.outcomes(skipped), strict=True):
        if outcome and outcome.failure:
            states[run] = None if outcome.failure.kind == "skipped" else "failed"
    never = (None, "new") if is_over else (None,)
    return Losses(
        [run for run, state in states.items() if state == "failed"],
        [run for run, state in states.items() if state in never],
    )
