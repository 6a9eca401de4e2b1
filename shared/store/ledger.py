"""What has been spent, by account. Settling a reservation is the only thing that writes here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from warmfront.shared.records.jobs import JobSpec, RunSpec
from warmfront.shared.records.usage import CallKind, Usage
from warmfront.shared.store.connection import Connection, Op, op
from warmfront.shared.store.keys import key

NANO = 10**9
HOUR_SECONDS = 3600
HOURS_KEPT = 24 * 400
LATENCY_BUCKETS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)

Breakdown = dict[tuple[str, str], Usage]
"""Usage by (model or step, kind of call)."""


class Payer(NamedTuple):
    """Whom a call is charged to."""

    job: str
    step: str
    run: str
    session: str
    agent: str
    tenant: str | None = None
    pipeline: str | None = None
    labels: Mapping[str, str] = {}

    @classmethod
    def of(cls, run: RunSpec, job: JobSpec) -> Payer:
        whose = (job.tenant, job.name if job.kind == "pipeline" else None, job.labels)
        return cls(run.job, run.step, run.id, run.session, run.agent_name, *whose)


def accounts(payer: Payer, model: str, kind: CallKind) -> list[tuple[Any, ...]]:
    """Each as (key, field prefix, the key that must still exist, lifetime in milliseconds).

    The number of the hour is added to the key of one with a lifetime.
    """
    by_kind, by_model = f"|{kind}|", f"{model}|{kind}|"
    run, session = key("run", payer.run), key("session", payer.session)
    hour = key("ledger", "hour:")
    return [
        (key("ledger", "total"), by_model),
        (hour, by_kind, False, HOURS_KEPT * HOUR_SECONDS * 1000),
        (key("ledger", f"agent:{payer.agent}"), by_model),
        (key("ledger", f"job:{payer.job}"), f"{payer.step}|{kind}|", key("job", payer.job)),
        (run, by_kind, run),
        (session, by_kind, session),
        *([(key("ledger", f"tenant:{payer.tenant}"), by_model)] if payer.tenant else []),
    ]


def counters(usage: Usage) -> dict[str, int]:
    return {
        name: round(amount * NANO) if name.startswith("usd") else amount
        for name, amount in structs.asdict(usage).items()
        if amount
    }


def breakdown(fields: Mapping[bytes, bytes]) -> Breakdown:
    """The usage counters among a hash's fields."""
    groups: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for field, amount in fields.items():
        if b"|" in field:
            name, kind, counter = field.decode().rsplit("|", 2)
            groups[name, kind][counter] = int(amount) / NANO if "usd" in counter else int(amount)
    return {group: Usage(**amounts) for group, amounts in groups.items()}


def listed(flat: Sequence[bytes]) -> Breakdown:
    return breakdown(dict(zip(flat[::2], flat[1::2], strict=True)))


def total(parts: Breakdown) -> Usage:
    return sum(parts.values(), Usage())


def by_name(parts: Breakdown) -> dict[str, Usage]:
    return _grouped((name, usage) for (name, _), usage in parts.items())


def by_kind(parts: Breakdown) -> dict[str, Usage]:
    return _grouped((kind, usage) for (_, kind), usage in parts.items())


def _grouped(labelled: Iterable[tuple[str, Usage]]) -> dict[str, Usage]:
    sums: dict[str, Usage] = defaultdict(Usage)
    for label, usage in labelled:
        sums[label] += usage
    return dict(sums)


class Ledger:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def deployment(self) -> Breakdown:
        return self._read(key("ledger", "total"))

    def agent(self, name: str) -> Breakdown:
        return self._read(key("ledger", f"agent:{name}"))

    def tenant(self, name: str) -> Breakdown:
        return self._read(key("ledger", f"tenant:{name}"))

    def job(self, job: str) -> Breakdown:
        return self._read(key("ledger", f"job:{job}"))

    @staticmethod
    def read_run(run: str) -> Op:
        """Its result is for `listed`."""
        return op("read_usage", run=run)

    def session(self, session: str) -> Breakdown:
        return self._read(key("session", session))

    def hours(self, hours: Sequence[int]) -> list[Breakdown]:
        """For each of these hours since the epoch."""
        reads = [("HGETALL", key("ledger", f"hour:{hour}")) for hour in hours]
        return [breakdown(fields) for fields in self._db.commands(reads)]

    def counts(self, name: str) -> dict[str, int]:
        """`jobs` by final status, `breaks` by cause, or `latency` by `MODEL|BUCKET` and `MODEL|ms`.

        A latency bucket is an index into `LATENCY_BUCKETS`; the one past its end holds the rest.
        """
        fields = self._db.command("HGETALL", key("count", name))
        return {field.decode(): int(count) for field, count in fields.items()}

    def _read(self, name: str) -> Breakdown:
        return breakdown(self._db.command("HGETALL", name))
