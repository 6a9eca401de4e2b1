"""What the choice of a tier rests on: what is left to do, and what earlier calls have shown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from warmfront.shared.records.jobs import RunSpec
from warmfront.shared.store.connection import Connection
from warmfront.shared.store.keys import key
from warmfront.shared.store.pace import Pace

LEAST_CALLS = 5
"""An average of fewer is not believed."""
COMPANY_SECONDS = 300
LEARNED_SECONDS = 7 * 86_400
LATENCY_FIELDS = 12


class Learned(NamedTuple):
    """An average is 0 where nothing is known."""

    hits: int = 0
    lookups: int = 0
    """Of the cache, by calls in batches."""
    refused_until: float = 0
    output_tokens: float = 0
    call_seconds: float = 0
    rounds: float = 0
    limits: Mapping[str, float] = {}
    """The rate limits that the pace keeps to now, by unit, for a minute."""


class Company(NamedTuple):
    runs_left: int
    """Of the run's step."""
    recent: int
    """How many sessions have lately begun with the same prefix."""


class TierStats:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def learned(self, agent: str, model: str, endpoint: str = "") -> Learned:
        """A client has no key, and so knows no endpoint."""
        spent = (f"{model}|step|{counter}" for counter in ("calls", "output"))
        timed = (f"{model}|{field}" for field in ("ms", *range(LATENCY_FIELDS)))
        answers = self._db.commands(
            [
                ("HMGET", key("batch-hits", model), "hits", "lookups"),
                ("MGET", key("batch-refused", endpoint)),
                ("HMGET", key("ledger", f"agent:{agent}"), *spent),
                ("HMGET", key("count", "latency"), *timed),
                ("HMGET", key("tier-rounds", agent), "runs", "calls"),
            ]
        )
        (hits, lookups), (refused,), (calls, output), (ms, *buckets), (runs, rounds) = (
            [float(value or 0) for value in values] for values in answers
        )
        averages = _mean(output, calls), _mean(ms / 1000, sum(buckets)), _mean(rounds, runs)
        loosest_first = sorted(Pace(self._db).limits(endpoint), key=lambda one: -one.per_minute)
        limits = {limit.unit: limit.per_minute for limit in loosest_first}
        return Learned(int(hits), int(lookups), refused, *averages, limits)

    def company(self, run: RunSpec, prefix: str, *, is_first: bool, is_new: bool) -> Company:
        """Counts the call too, if it `is_new`. A run's first call counts as a session."""
        lane = ".".join(run.id.split(".")[:2])
        recent, rounds = key("tier-company", prefix), key("tier-rounds", run.agent_name)
        (opened, count), parked, sessions, *_ = self._db.commands(
            [
                ("HMGET", key("lanes", run.job), lane, f"{lane}:count"),
                ("HGET", key("parked-steps", run.job), run.step),
                ("INCRBY", recent, int(is_new and is_first)),
                ("EXPIRE", recent, COMPANY_SECONDS),
                ("HINCRBY", rounds, "runs", int(is_new and is_first)),
                ("HINCRBY", rounds, "calls", int(is_new)),
                ("EXPIRE", rounds, LEARNED_SECONDS),
            ]
        )
        unopened = max(0, int(count or 0) - int(opened or 0))
        in_progress = run.schedule.width if run.schedule else 1
        left = min(unopened + int(parked or 0) + in_progress, int(count or 0))
        return Company(max(1, left), sessions)

    def refuse_batches(self, endpoint: str, until: float) -> None:
        self._db.command("SET", key("batch-refused", endpoint), until, "EX", LEARNED_SECONDS)


def _mean(total: float, count: float) -> float:
    return total / count if count >= LEAST_CALLS else 0
