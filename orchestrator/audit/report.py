"""What an audit found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

Z_95 = 1.96


@dataclass(frozen=True)
class Verdict:
    same: bool
    model_labelled: bool = False
    """Whether the judge decided it. Otherwise it was decided mechanically."""
    reason: str = ""


@dataclass(frozen=True)
class AuditedStep:
    session: str
    ref: int
    hidden_tokens: int
    edited: str
    """The action on the prompt that was sent."""
    whole: str
    whole_again: str
    effect: Verdict
    """Of `edited` against `whole`."""
    noise: Verdict
    """Of `whole_again` against `whole`."""
    looked_up: bool
    """Whether the edited prompt made the model call `recall`."""


@dataclass(frozen=True)
class Audit:
    steps: list[AuditedStep]
    edited_steps: int
    """How many the sample was drawn from."""
    too_long: int
    """Steps left out because the whole history would not fit the window."""
    disagreement: float
    noise: float
    excess: float
    interval: tuple[float, float]
    """Of `excess`, at 95% confidence."""
    usd: float
    """What the audit cost."""
    usd_sessions: float
    usd_saved_editing: float
    stopped: str | None
    """Why the sample was not finished."""

    @property
    def worst(self) -> list[AuditedStep]:
        """Where the whole history gave one action twice, and the edited prompt another."""
        changed = (step for step in self.steps if step.noise.same and not step.effect.same)
        return sorted(changed, key=lambda step: (step.looked_up, step.effect.model_labelled))


def excess_interval(steps: Sequence[AuditedStep]) -> tuple[float, float]:
    """Bonett and Price's, for paired shares. Its one added case of each kind keeps a sample with
    no disagreement from claiming certainty."""
    total = len(steps) + 2
    worse = (1 + sum(step.noise.same and not step.effect.same for step in steps)) / total
    better = (1 + sum(step.effect.same and not step.noise.same for step in steps)) / total
    middle = worse - better
    spread = Z_95 * math.sqrt((worse + better - middle**2) / total)
    return max(-1.0, middle - spread), min(1.0, middle + spread)
