"""Sessions: the log, the trace, forks, closing and deletion."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from warmfront.shared.errors import Failure, InvalidRequest
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import JobSpec, RunSpec
from warmfront.shared.records.session_log import Asked, LogEvent, decode_event
from warmfront.shared.store.connection import Connection, Op, Refused, op, pack, unpack
from warmfront.shared.store.history import History
from warmfront.shared.store.jobs import Jobs, index_names, stopping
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


def session_index_names(tenant: str | None, labels: Mapping[str, str]) -> list[str]:
    return [f"sessions:{name}" for name in index_names(tenant, labels)]


class Sessions:
    def __init__(self, db: Connection, jobs: Jobs, history: History) -> None:
        self._db, self._jobs, self._history = db, jobs, history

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
            opens_turn=any(isinstance(event, Asked) for event in events),
            run=lease and lease.run.id,
            token=lease and lease.token,
        )

    @staticmethod
    def replace_message(lease: Lease, run: RunSpec) -> Op:
        """Its result says whether the lease still held."""
        return op("replace_message", run=run.id, token=lease.token, spec=pack(run))

    @staticmethod
    def tell_queue(session: str, *, newest: bool = False) -> Op:
        """Tells the messages that wait behind the turn in progress what they wait for."""
        return op("tell_queue", session=session, newest=newest)

    def read_on(self, session: str, known: LogCursor, length: int) -> LogPage:
        """The next page after `length` events, or the first if those are not the known ones."""
        last = hashlib.sha1(pack(known.last), usedforsecurity=False).hexdigest()
        place = {"born": known.born, "last": last, "length": length}
        answer = self._db.one("read_log", session=session, limit=PAGE, **place)
        born, start, packed = answer or self._read_archived(session, known, length)
        events = [decode_event(event) for event in packed]
        return LogPage(LogCursor(born or b"", events[-1] if events else known.last), start, events)

    def _read_archived(
        self, session: str, known: LogCursor, length: int
    ) -> tuple[bytes, int, list[bytes]]:
        log = key("log", session)
        reads = [("HGET", key("session", session), "born"), ("LINDEX", log, str(length - 1))]
        born, last = self._db.commands(reads)
        start = length if (born, last) == (known.born, pack(known.last)) else 0
        return born, start, self._db.command("LRANGE", log, start, start + PAGE - 1)

    def event(self, session: str, event_id: int) -> LogEvent | None:
        return next(iter(self._range(session, event_id, event_id)), None)

    def log(self, session: str, start: int = 0) -> Iterator[tuple[int, LogEvent]]:
        while page := self._range(session, start, start + PAGE - 1):
            yield from enumerate(page, start)
            start += len(page)

    def log_backwards(self, session: str, before: int | None) -> Iterator[tuple[int, LogEvent]]:
        if (length := self._db.one("log_length", session=session)) is False:
            length = self._db.command("LLEN", key("log", session))
        for stop in range(length if before is None else min(before, length), 0, -PAGE):
            start = max(0, stop - PAGE)
            yield from reversed(list(enumerate(self._range(session, start, stop - 1), start)))

    def _range(self, session: str, first: int, last: int) -> list[LogEvent]:
        packed = self._db.one("log_range", session=session, first=first, last=last)
        if packed is False:
            packed = self._db.command("LRANGE", key("log", session), first, last)
        return list(map(decode_event, packed))

    def turn_start(self, run: str) -> int:
        """No later than the run's message in its session's log."""
        return int(self._db.command("HGET", key("run", run), "log_at") or 0)

    @staticmethod
    def list_as_used(session: str, tenant: str | None, labels: Mapping[str, str]) -> Op:
        """Labels replace those that it had. With none, it keeps them."""
        indexes, packed = session_index_names(tenant, labels), pack(labels) if labels else None
        return op("list_session", session=session, indexes=indexes, labels=packed)

    @staticmethod
    def interrupt(session: str, by: str) -> Op:
        failure = Failure("cancelled", "A newer message interrupted it.", {"interrupted_by": by})
        return op("interrupt", session=session, **stopping(failure))

    def create(
        self,
        session: str,
        party: SessionOwner,
        owner: str,
        origin: str,
        events: Sequence[LogEvent],
        contents: Sequence[Op],
    ) -> None:
        """A session that begins with a log. The same `origin` again does nothing."""
        caps = pack(party.tenant_budget) if party.tenant_budget else None
        fields = {"tenant": party.tenant, "agent": party.agent, "caps": caps, "owner": owner}
        log = list(map(pack, events))
        self._create("import_session", session, contents, origin=origin, fields=fields, events=log)

    def began_with(self, session: str, origin: str) -> bool:
        return bool(self._db.command("HGET", key("session", session), "origin") == origin.encode())

    def fork(self, parent: str, session: str, cut: int | None) -> bool:
        """False if the parent does not exist, or is not that long."""
        return self._create("fork_session", session, (), parent=parent, cut=cut)

    def _create(self, how: str, session: str, contents: Sequence[Op], **arguments: Any) -> bool:
        creation = op(how, session=session, token=self._db.new_token(), **arguments)
        try:
            return bool(self._db.run(creation, *contents)[0])
        except Refused as refusal:
            if str(refusal) == "REPEATED":
                return True
            message = f"Session {session!r} exists, and has another history. Use a new id."
            raise InvalidRequest(message) from None

    def detach(self, session: str) -> None:
        """Makes it stand alone, by copying what it shares with its parent and its forks."""
        while self._db.one("detach", session=session):
            pass

    def trace(self, session: str, start: int = 0, stop: int = -1) -> list[Event]:
        """Its calls, edits, pings and breaks; `stop` is inclusive, as in LRANGE."""
        packed = self._db.command("LRANGE", key("trace", session), start, stop)
        return [unpack(event, Event) for event in packed]

    def owner(self, session: str) -> SessionOwner | None:
        """`None` until the session has a message."""
        fields = ("created", "born", "tenant", "agent", "caps", "job")
        if not any(found := self._db.command("HMGET", key("session", session), *fields)):
            return None
        tenant, agent, caps, job = found[2:]
        # The session of a task or a step is its job's tenant's.
        spec = job and self._db.command("HGET", key("job", job.decode()), "spec")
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
        return self._history.lists.page(["sessions"], limit, offset)

    def idle_since(self, owner: str, moment: float, limit: int) -> list[str]:
        name = key("index", f"sessions={owner}")
        found = self._db.command("ZRANGEBYSCORE", name, 0, moment * 1000, "LIMIT", 0, limit)
        return [session.decode() for session in found]

    def close(self, session: str, *, until_next_message: bool = False) -> None:
        self._db.one("close_session", session=session, idle=until_next_message)

    def delete_if_jobless(self, session: str) -> bool:
        return self._delete(session) != b"jobs"

    def delete(self, session: str) -> None:
        """The session and its jobs, which are cancelled if they are running."""
        left: set[bytes] = set()
        while (of_session := self._delete(session)) == b"jobs":
            for job in reversed(self.jobs(session)):
                self._jobs.stop(job, Failure("cancelled", "The session was deleted."))
                left.add(self._jobs.delete_from_redis(job, session))
        if b"a copy" in {of_session, *left}:
            self._history.erasure.confirm()

    def _delete(self, session: str) -> bytes:
        while (left := self._db.one("delete_session", session=session)) == b"more":
            pass
        return bytes(left)
