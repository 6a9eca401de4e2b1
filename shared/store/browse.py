"""Reads for someone who pages through the store. None of them holds Redis up, whatever its size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from warmfront.shared.records.events import Event
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import ledger
from warmfront.shared.store.connection import Connection, unpack
from warmfront.shared.store.keys import key
from warmfront.shared.store.lists import Lists, Position as Position
from warmfront.shared.store.runs import batches, seconds_in


class SessionRecord(NamedTuple):
    id: str
    run: str
    """The latest to have begun, if any has."""
    owner: str
    """The job that it belongs to. A chat belongs to none."""
    closed: bool
    busy: bool
    turns: int
    log_length: int
    warm_until: float | None
    usage: Usage
    tenant: str | None
    agent: str | None
    labels: dict[str, str]
    created_at: float | None
    used_at: float | None


class Browser:
    def __init__(self, db: Connection, lists: Lists) -> None:
        self._db = db
        self.sizes, self.newest = lists.sizes, lists.newest

    def sessions(self, sessions: Sequence[str]) -> list[SessionRecord]:
        """Leaves out those that do not exist."""
        reads = [
            ("HGETALL", "session"),
            ("EXISTS", "turns"),
            ("ZCARD", "session-jobs"),
            ("LLEN", "log"),
        ]
        answers = self._db.commands(
            [(command, key(kind, session)) for session in sessions for command, kind in reads]
        )
        rows = zip(sessions, *(answers[n :: len(reads)] for n in range(len(reads))), strict=True)
        return [
            SessionRecord(
                id=session,
                run=fields.get(b"run", b"").decode(),
                owner=fields.get(b"job", b"").decode(),
                closed=b"closed" in fields,
                busy=bool(busy),
                turns=turns,
                log_length=log_length + int(fields.get(b"base", 0)),
                warm_until=float(fields[b"warm_until"]) if b"warm_until" in fields else None,
                usage=ledger.total(ledger.breakdown(fields)),
                tenant=fields.get(b"tenant", b"").decode() or None,
                agent=fields.get(b"agent", b"").decode() or None,
                labels=unpack(fields[b"labels"], dict[str, str]) if b"labels" in fields else {},
                created_at=seconds_in(fields, b"created"),
                used_at=seconds_in(fields, b"used"),
            )
            for session, fields, busy, turns, log_length in rows
            if fields
        ]

    def traces(self, sessions: Sequence[str]) -> dict[str, list[Event]]:
        lists = self._db.commands([("LRANGE", key("trace", name), 0, -1) for name in sessions])
        return {
            name: [unpack(event, Event) for event in packed]
            for name, packed in zip(sessions, lists, strict=True)
        }

    def latest_breaks(self, job: str, limit: int) -> tuple[int, list[Event]]:
        """How many the job has had, and the latest of them."""
        name = key("breaks", job)
        count, packed = self._db.commands([("LLEN", name), ("LRANGE", name, -limit, -1)])
        return count, [unpack(event, Event) for event in packed]

    def run_count(self, job: str) -> int:
        return int(self._db.command("SCARD", key("runs", job)))

    def opened(self, job: str, lane: str) -> int | None:
        """How many of a running step's runs have been opened."""
        number = self._db.command("HGET", key("lanes", job), lane)
        return None if number is None else int(number)

    def failed_among(self, runs: Sequence[str]) -> list[str]:
        reads = ([("HGET", key("run", run), "state") for run in batch] for batch in batches(runs))
        states = (state for some in reads for state in self._db.commands(some))
        return [run for run, state in zip(runs, states, strict=True) if state == b"failed"]
