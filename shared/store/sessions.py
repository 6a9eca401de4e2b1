"""Sessions: the log, the trace, closing and deletion."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from warmfront.shared.errors import Failure
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import JobSpec, RunSpec
from warmfront.shared.records.session_log import LogEvent, decode_event
from warmfront.shared.store.connection import Connection, Op, op, pack, unpack
from warmfront.shared.store.jobs import Jobs
from warmfront.shared.store.keys import key
from warmfront.shared.store.runs import Lease

PAGE = 200


class LogCursor(NamedTuple):
    """Tells the log that a reader knows from any other of that length under the same id."""

    born: bytes = b""
    last: LogEvent | None = None


class LogPage(NamedTuple):
    cursor: LogCursor
    start: int
    events: list[LogEvent]


class SessionOwner(NamedTuple):
    """Whose a session is."""

    tenant: str | None
    agent: str | None
    tenant_budget: dict[str, Any]


class Sessions:
    def __init__(self, db: Connection, jobs: Jobs) -> None:
        self._db = db
        self._jobs = jobs

    @staticmethod
    def append(
        session: str,
        length: int,
        events: Sequence[LogEvent],
        reports: Sequence[Event],
        job: str,
        lease: Lease | None,
    ) -> Op:
        """Its result says whether it was written. With no lease, the session must be idle."""
        return op(
            "append",
            session=session,
            length=length,
            events=[pack(event) for event in events],
            reports=[pack(report) for report in reports],
            job=job,
            run=lease and lease.run.id,
            token=lease and lease.token,
        )

    @staticmethod
    def replace_message(lease: Lease, run: RunSpec) -> Op:
        """Its result says whether the lease still held."""
        return op("replace_message", run=run.id, token=lease.token, spec=pack(run))

    @staticmethod
    def tell_queue(session: str) -> Op:
        """Tells the messages that wait behind the turn in progress what they wait for."""
        return op("tell_queue", session=session)

    def read_on(self, session: str, known: LogCursor, length: int) -> LogPage:
        """The next page after `length` events, or the first if those are not the known ones."""
        last = hashlib.sha1(pack(known.last), usedforsecurity=False).hexdigest()
        place = {"born": known.born, "last": last, "length": length}
        born, start, packed = self._db.one("read_log", session=session, limit=PAGE, **place)
        events = [decode_event(event) for event in packed]
        return LogPage(LogCursor(born or b"", events[-1] if events else known.last), start, events)

    def event(self, session: str, event_id: int) -> LogEvent | None:
        packed = self._db.command("LINDEX", key("log", session), event_id)
        return decode_event(packed) if packed else None

    def log(self, session: str, start: int = 0) -> Iterator[tuple[int, LogEvent]]:
        while page := self._db.command("LRANGE", key("log", session), start, start + PAGE - 1):
            yield from enumerate(map(decode_event, page), start)
            start += len(page)

    def trace(self, session: str, start: int = 0, stop: int = -1) -> list[Event]:
        """Its calls, edits, pings and breaks; `stop` is inclusive, as in LRANGE."""
        packed = self._db.command("LRANGE", key("trace", session), start, stop)
        return [unpack(event, Event) for event in packed]

    def owner(self, session: str) -> SessionOwner | None:
        """`None` until the session has a message."""
        found = self._db.one("session_party", session=session)
        if not found:
            return None
        tenant, agent, caps, spec = found
        budget = unpack(caps, dict[str, Any]) if caps else {}
        tenant = unpack(spec, JobSpec).tenant if spec else tenant and tenant.decode()
        return SessionOwner(tenant or None, agent.decode() if agent else None, budget)

    def exists(self, session: str) -> bool:
        return bool(self._db.command("EXISTS", key("session", session)))

    def jobs(self, session: str) -> list[str]:
        found = self._db.command("ZRANGE", key("session-jobs", session), 0, -1)
        return [job.decode() for job in found]

    def open_jobs(self, session: str) -> list[str]:
        runs = self._db.command("LRANGE", key("turns", session), 0, -1)
        return [run.decode().partition(".")[0] for run in runs]

    def newest(self, limit: int, offset: int = 0) -> list[str]:
        found = self._db.command("ZREVRANGE", key("index", "sessions"), offset, offset + limit - 1)
        return [session.decode() for session in found]

    def idle_since(self, owner: str, moment: float, limit: int) -> list[str]:
        name = key("index", f"sessions={owner}")
        found = self._db.command("ZRANGEBYSCORE", name, 0, moment * 1000, "LIMIT", 0, limit)
        return [session.decode() for session in found]

    def close(self, session: str) -> None:
        self._db.one("close_session", session=session)

    def delete_if_jobless(self, session: str) -> bool:
        return bool(self._db.one("delete_session", session=session))

    def delete(self, session: str) -> None:
        """The session and its jobs, which are cancelled if they are running."""
        while not self.delete_if_jobless(session):
            for job in reversed(self.jobs(session)):
                self._jobs.stop(job, Failure("cancelled", "The session was deleted."))
                self._jobs.delete(job)
