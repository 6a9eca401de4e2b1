"""What users say about who goes first, and about a provider's rate limit."""

from __future__ import annotations

from typing import Annotated, Literal, get_args

from pydantic import Field

from warmfront.shared.definitions.base import Definition

Priority = Literal["high", "normal", "low"]
PerMinute = Annotated[float, Field(ge=0.01, le=1e12)]


def rank_of(priority: Priority) -> int:
    """From 1, which goes first."""
    return get_args(Priority).index(priority) + 1


class RateLimit(Definition):
    """What all workers together may ask of one model, on one account."""

    requests_per_minute: PerMinute | None = None
    input_tokens_per_minute: PerMinute | None = None
    output_tokens_per_minute: PerMinute | None = None
    tokens_per_minute: PerMinute | None = None
    """Input and output together."""

    @property
    def by_unit(self) -> dict[str, float]:
        return {name.removesuffix("_per_minute"): limit for name, limit in self if limit}
