"""A job's events: a stream while it runs, and compressed pages once it has ended."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from warmfront.shared.records.events import Event
from warmfront.shared.store.connection import Connection, Op, op, pack, unpack
from warmfront.shared.store.keys import key
from warmfront.shared.store.runs import Lease

PAGE = 1000
PACK_AFTER_MS = 5_000
JOBS_AT_ONCE = 100

Entries = list[tuple[bytes, bytes]]


class Events:
    def __init__(self, db: Connection) -> None:
        self._db = db

    @staticmethod
    def publish(
        job: str, events: Sequence[Event], session: str | None = None, lease: Lease | None = None
    ) -> Op:
        """With a session, the events join its trace too. With a lease, only while that holds."""
        fence = {"run": lease.run.id, "token": lease.token} if lease else {}
        return op("publish", job=job, session=session, events=list(map(pack, events)), **fence)

    @classmethod
    def stream_text(cls, lease: Lease, delta: Event) -> Op:
        """A chat's text is also kept with its run, for the history if the reply is stopped."""
        name, arguments = cls.publish(lease.run.job, [delta], None, lease)
        return name, {**arguments, "partial": delta.text if lease.run.is_chat else None}

    @staticmethod
    def record_break(job: str, event: Event) -> Op:
        return op("record_break", job=job, cause=event.data["cause"], event=pack(event))

    def read(self, job: str, after: str = "0", wait_seconds: float = 0) -> list[Event]:
        """The next page of events, waiting for one if asked to."""
        block = max(1, round(wait_seconds * 1000)) if wait_seconds > 0 else None
        position = _position(after.encode())

        def ask(client: Any) -> Any:
            # The pages are read second, so nothing that moves into them meanwhile is missed.
            pipeline = client.pipeline(transaction=False)
            pipeline.xread({key("events", job): after}, PAGE, block)
            return pipeline.execute_command(*packed).exists(key("job", job)).execute()

        packed = ("ZRANGEBYSCORE", key("packed", job), _score(position), "+inf", "LIMIT", 0, 2)
        live, names, is_in_redis = self._db.patiently(ask)
        stream = [entry for _, found in live for entry in found]
        if not is_in_redis:
            stream, names = self._db.commands([("XRANGE", key("events", job), "-", "+"), packed])
        pages = filter(None, self._db.commands([("GET", name.decode()) for name in names]))
        entries = [(at, fields[b"e"]) for at, fields in stream if _position(at) > position]
        older = [entry for page in pages for entry in unpack(zlib.decompress(page), Entries)]
        older.sort(key=lambda entry: _position(entry[0]))
        entries = [entry for entry in older if _position(entry[0]) > position] or entries
        return [structs.replace(unpack(event, Event), id=at.decode()) for at, event in entries]

    def pack_ended(self, after_ms: int = PACK_AFTER_MS) -> None:
        """Streamed text comes in many small events, which take many times its own room."""
        while jobs := self._db.one("jobs_to_pack", age_ms=after_ms, limit=JOBS_AT_ONCE):
            reads = [
                ("XRANGE", key("events", job.decode()), "-", "+", "COUNT", PAGE) for job in jobs
            ]
            found = self._db.commands(reads)
            self._db.run(*map(_packing, jobs, found))


def _packing(job: bytes, found: list[tuple[bytes, dict[bytes, bytes]]]) -> Op:
    entries = [(at, fields[b"e"]) for at, fields in found]
    if not entries:
        return op("pack_events", job=job)
    (first, _), (last, _) = entries[0], entries[-1]
    milliseconds, number = _position(last)
    page, rest = zlib.compress(pack(entries)), f"{milliseconds}-{number + 1}"
    return op(
        "pack_events", job=job, page=page, first=first, score=_score(_position(last)), rest=rest
    )


def _score(position: tuple[int, int]) -> str:
    """A page's is that of its last event. The fraction orders those of one millisecond."""
    return f"{position[0]}.{position[1] // PAGE:03}"


def _position(event_id: bytes) -> tuple[int, int]:
    milliseconds, _, number = event_id.partition(b"-")
    return int(milliseconds), int(number or 0)
