"""Spending by the hour: its pages in Redis, their way into the archive, and sums over both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from warmfront.shared.records.spending import (
    HOUR_SECONDS,
    ORIGIN_LABELS,
    PERIODS,
    Group,
    Line,
    Spending,
    SpendingQuery,
)
from warmfront.shared.records.usage import Usage
from warmfront.shared.store.connection import Connection, milliseconds, op, unpack
from warmfront.shared.store.keys import key
from warmfront.shared.store.ledger import NANO, Payer
from warmfront.shared.store.link import Link

LAG_SECONDS = 60
"""How far the table may be behind Redis."""
DAYS_WITHOUT_ARCHIVE = 92
PAGES_AT_ONCE = 200
_BOOKKEEPING = (b"charges", b"changed", b"unsaved")


def payer_field(payer: Payer) -> str:
    """Who pays, as a page's line says it."""
    labels = {n: v for n, v in payer.labels.items() if not n.startswith(ORIGIN_LABELS)}
    named = (payer.tenant, payer.agent, payer.pipeline, labels)
    return msgspec.json.encode(named, order="sorted").decode()


class SpendingBook:
    def __init__(self, db: Connection, link: Link, clock: Callable[[], float]) -> None:
        self._db, self._link, self._clock = db, link, clock

    def query(self, query: SpendingQuery) -> list[Spending]:
        """In order of time if that is asked for, and then dearest first."""
        sums: dict[Group, Usage] = defaultdict(Usage)
        pages = self._read(self._pages(query.first_hour, query.last_hour))
        for page, fields in pages.items():
            for line in _lines(page, fields):
                for group in query.groups_of(line):
                    sums[group] += line.usage
        # Redis was read first, so a page that moves meanwhile is counted once.
        if self._link.is_made:
            from warmfront.shared.archive import spending as table

            with self._link.reading() as sql:
                for group, usage in table.sums(
                    sql, query, {page: _hour_of(page) for page in pages}
                ):
                    sums[group] += usage
        rows = [Spending(dict(zip(query.by, g, strict=True)), _exact(u)) for g, u in sums.items()]
        return sorted(rows, key=_order)

    def save(self, after_seconds: float) -> None:
        """Brings the table up to date, and drops the pages that have been quiet for so long."""
        quiet_ms, lag_ms = (
            milliseconds(after_seconds),
            milliseconds(min(after_seconds, LAG_SECONDS)),
        )
        due = self._db.one("spending_due", lag_ms=lag_ms, quiet_ms=quiet_ms, limit=10_000)
        for start in range(0, len(due), PAGES_AT_ONCE):
            from warmfront.shared.archive import spending as table

            pages = [page.decode() for page in due[start : start + PAGES_AT_ONCE]]
            with self._link.writing() as write:
                # Read under the lock, so that an older state is never written over a newer one.
                for page, fields in self._read(pages).items():
                    table.replace_page(write.sql, page, list(_lines(page, fields)))
                    charges = fields[b"charges"]
                    write.then.append(
                        op("saved_spending", page=page, charges=charges, quiet_ms=quiet_ms)
                    )
                table.sum_days(write.sql, list(map(_hour_of, pages)))

    def forget_old(self) -> None:
        """For a Redis with no archive, which cannot keep them for good."""
        last = int(self._clock() // HOUR_SECONDS) - DAYS_WITHOUT_ARCHIVE * 24
        if old := self._pages(None, last):
            self._db.run(*(op("drop_spending", page=page) for page in old))

    def _pages(self, first: int | None, last: int | None) -> list[str]:
        hours = ("-inf" if first is None else first, "+inf" if last is None else last)
        return [
            page.decode() for page in self._db.command("ZRANGEBYSCORE", key("spending"), *hours)
        ]

    def _read(self, pages: list[str]) -> dict[str, dict[bytes, bytes]]:
        found = self._db.commands([("HGETALL", key("spending", page)) for page in pages])
        return {page: fields for page, fields in zip(pages, found, strict=True) if fields}


def _hour_of(page: str) -> int:
    return int(page.partition("-")[0])


def _lines(page: str, fields: Mapping[bytes, bytes]) -> Iterator[Line]:
    hour = _hour_of(page)
    for field, packed in fields.items():
        if field not in _BOOKKEEPING:
            payer, model, tier, kind = unpack(field, tuple[str, str, str, str])
            tenant, agent, pipeline, labels = msgspec.json.decode(payer)
            counters = unpack(packed, dict[str, Any]).items()
            usage = Usage(**{n: amount / NANO if "usd" in n else amount for n, amount in counters})
            yield Line(
                hour, tenant, agent, pipeline, model, tier, kind, labels, usage.as_overhead(kind)
            )


def _exact(usage: Usage) -> Usage:
    """Whole nanodollars, so that a sum does not depend on where its parts were."""
    amounts = msgspec.structs.astuple(usage)
    exact: list[Any] = [round(a * NANO) / NANO if isinstance(a, float) else a for a in amounts]
    return Usage(*exact)


def _order(row: Spending) -> tuple[Any, ...]:
    times = [value for part, value in row.group.items() if part in PERIODS]
    return times, -row.usage.usd, [value or "" for value in row.group.values()]
