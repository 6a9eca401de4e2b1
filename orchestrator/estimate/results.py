"""What an estimate says."""

from __future__ import annotations

from dataclasses import dataclass

from warmfront.shared.tiers.prices import TierName


@dataclass(frozen=True)
class StepEstimate:
    calls: int
    input_tokens: int
    output_tokens: int
    usd_now: float
    usd_by_due: float
    tier: TierName
    """That of its first calls, given the due time."""
    reason: str


@dataclass(frozen=True)
class Estimate:
    usd_now: float
    """With no due time, so live."""
    usd_by_due: float
    finish_within_seconds: float
    steps: dict[str, StepEstimate]
    assumptions: list[str]

    @property
    def calls(self) -> int:
        return sum(step.calls for step in self.steps.values())
