"""The pace that all workers keep with one account and model. `lua/pace.lua` has the method."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from warmfront.shared.store.connection import Connection, Op, milliseconds, op

Told = Mapping[str, tuple[int, int]]
"""By unit, a provider's limit for a minute and what remains of it."""


@dataclass(frozen=True)
class Demand:
    """What a call asks of the rate limit."""

    ceiling: int
    max_tokens: int
    stated: Mapping[str, float]
    """The user's limits for a minute, by unit."""
    parks: bool
    """Whether its run can give up its slot, and wait in the line."""
    has_turn: bool = False


class Limit(NamedTuple):
    source: str
    """`stated`, `told` or `learned`."""
    unit: str
    per_minute: int


class Pace:
    def __init__(self, db: Connection) -> None:
        self._db = db

    @staticmethod
    def wait_for_turn(run: str) -> Op:
        return op("wait_for_turn", run=run)

    @staticmethod
    def answered(
        endpoint: str, demand: Demand, told: Told, age_seconds: float, used: tuple[int, int] | None
    ) -> Op:
        """`used` is the input and output tokens that count, once the call has ended."""
        return op(
            "pace_answered",
            endpoint=endpoint,
            ceiling=demand.ceiling,
            max_tokens=demand.max_tokens,
            told=told,
            age_ms=milliseconds(age_seconds),
            input=used and used[0],
            output=used and used[1],
        )

    @staticmethod
    def refused(endpoint: str, wait_seconds: float) -> Op:
        return op("pace_refused", endpoint=endpoint, wait_ms=milliseconds(wait_seconds))

    def limits(self, endpoint: str) -> list[Limit]:
        rows = self._db.one("read_pace", endpoint=endpoint)
        return sorted(Limit(source.decode(), unit.decode(), rate) for source, unit, rate in rows)
