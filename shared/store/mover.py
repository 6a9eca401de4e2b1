"""Moves ended jobs and idle sessions to the archive: written, confirmed, and then removed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgpack

from warmfront.shared.records.jobs import JobSpec
from warmfront.shared.settings import Settings
from warmfront.shared.store.connection import Connection, milliseconds, op, unpack
from warmfront.shared.store.events import Events
from warmfront.shared.store.history import History
from warmfront.shared.store.jobs import request_digest
from warmfront.shared.store.keys import JOB_KINDS, PREFIX, RUN_KINDS, SESSION_KINDS, key
from warmfront.shared.store.link import Write
from warmfront.shared.store.runs import batches
from warmfront.shared.store.sessions import Sessions
from warmfront.shared.store.snapshots import MISSING, Snapshot
from warmfront.shared.store.spending import SpendingBook
from warmfront.shared.store.subjects import Keys, kind_listed_in, parts_of, subject_of

if TYPE_CHECKING:
    from warmfront.shared.archive.subjects import Writer

INDEXES = ("status=succeeded", "status=failed", "status=cancelled", "sessions")
AT_ONCE = 200
FORKS_AT_ONCE = 10
"""Until it has left, each takes as much room as the log that it shared."""
TRANSACTION_SECONDS = 1.0
SHORT_SHARE = 0.5
"""Of Redis's maxmemory. Past it, the oldest move without waiting for their time."""
EMBEDDED_BYTES = 16_000_000
"""The private Redis loads all that it holds whenever it starts."""
PRESSED_SECONDS = {"job": 0, "session": 5}


class Policy(NamedTuple):
    after_seconds: float
    is_embedded: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Policy:
        return cls(settings.archive_after_seconds, settings.redis_url is None)


class Mover:
    def __init__(
        self, db: Connection, history: History, book: SpendingBook, sessions: Sessions
    ) -> None:
        self._db, self._link, self._history = db, history.link, history
        self._book, self._sessions = book, sessions
        self._alone = threading.Lock()

    def move_due(self, policy: Policy, is_stopped: Callable[[], bool] = lambda: False) -> int:
        """Also finishes what a crash or an outage left half done. Returns how many moved."""
        with self._alone:
            self._history.erasure.finish()
            self._charge_late()
            self._book.save(policy.after_seconds)
            moved = 0
            for index in INDEXES:
                moved += self._move_oldest(index, policy.after_seconds, is_stopped)
            moved += self._make_room(policy, lambda: is_stopped() or not self._is_short(policy))
            self._clear_leftovers()
            return moved

    def _make_room(self, policy: Policy, is_enough: Callable[[], bool]) -> int:
        if is_enough():
            return 0
        Events(self._db).pack_ended(after_ms=0)
        waits = {index: PRESSED_SECONDS[kind_listed_in(index)] for index in INDEXES}
        return sum(self._move_oldest(index, after, is_enough) for index, after in waits.items())

    def _is_short(self, policy: Policy) -> bool:
        facts = self._db.server_info()
        most = facts.get("maxmemory", 0) * SHORT_SHARE or (policy.is_embedded and EMBEDDED_BYTES)
        return bool(most and facts.get("used_memory", 0) > most)

    def _move_oldest(self, index: str, after: float, is_enough: Callable[[], bool]) -> int:
        """Only what was there at the start, so that a busy deployment's pass ends too."""
        moved = offset = 0
        wanted = {"index": index, "kind": kind_listed_in(index), "after_ms": milliseconds(after)}
        wanted["before_ms"] = int((self._db.now() - after) * 1000) + 1
        while not is_enough():
            seen, due = self._db.one("due_to_move", offset=offset, limit=AT_ONCE, **wanted)
            tried, gone = self._move([one.decode() for one in due], after) if due else (0, 0)
            if gone:
                self._clear_leftovers()
            if seen < AT_ONCE and tried == len(due):
                return moved + gone
            moved, offset = moved + gone, offset + (tried if tried < len(due) else seen) - gone
        return moved

    def _move(self, subjects: Sequence[str], after: float) -> tuple[int, int]:
        """How many one transaction had time for, and how many of them have left Redis."""
        from warmfront.shared.archive.subjects import Writer, places_of

        with self._link.writing() as write:
            terms = {"version": write.version, "after_ms": milliseconds(after)}
            claims = self._db.run(*(op("claim_to_move", subject=s, **terms) for s in subjects))
            writer, stored = Writer(write.sql, write.version), places_of(write.sql, subjects)
            deadline, tried, forks = time.monotonic() + TRANSACTION_SECONDS, 0, 0
            for subject, claim in zip(subjects, claims, strict=True):
                if claim == b"fork":
                    self._sessions.detach(subject.removeprefix("session:"))
                    claim, forks = (
                        self._db.one("claim_to_move", subject=subject, **terms),
                        forks + 1,
                    )
                if claim:
                    writer.remove([subject] if subject in stored else [])
                    self._copy(subject, claim, writer, write)
                tried += 1
                if time.monotonic() > deadline or forks == FORKS_AT_ONCE:
                    break
            writer.finish(lambda ref: self._db.command("GET", key("blob", ref)))
            unused = [op("unclaim", subject=s, version=write.version) for s in subjects[tried:]]
            write.then += unused
        return tried, sum(answer is True for answer in write.answers)

    def _copy(
        self,
        subject: str,
        claim: tuple[bytes, list[tuple[bytes, bytes]]],
        writer: Writer,
        write: Write,
    ) -> None:
        (kind, _, id), (fingerprint, places) = subject.partition(":"), claim
        top = self._read(key(one, id) for one in (JOB_KINDS if kind == "job" else SESSION_KINDS))
        if not (root := top.get(PREFIX + subject, MISSING).pairs):
            return
        is_marked = kind == "session" or _has_idempotency_key(root)
        refs = map(bytes.decode, top.get(key("holds", subject), MISSING).items)
        writer.add(subject, {n.decode(): int(at) for n, at in places}, refs, marked=is_marked)
        for name, part in parts_of(self._keys_of_job(id, top) if kind == "job" else [top]):
            writer.add_part(subject, name, part.compressed())
        removal = op("remove_moved", subject=subject, fingerprint=fingerprint, marked=is_marked)
        write.then.append(removal)

    def _keys_of_job(self, job: str, top: Keys) -> Iterator[Keys]:
        yield top
        yield self._read(map(bytes.decode, top.get(key("packed", job), MISSING).pairs))
        sessions: set[str] = set()
        for runs in batches(map(bytes.decode, top.get(key("runs", job), MISSING).items)):
            yield (found := self._read(key(kind, run) for run in runs for kind in RUN_KINDS))
            named = (found.get(key("run", run), MISSING).pairs.get(b"session") for run in runs)
            new = {name.decode() for name in named if name} - sessions
            sessions |= new
            names = (key(kind, session) for session in new for kind in SESSION_KINDS)
            yield from self._pieces([n for n in names if subject_of(n) == f"job:{job}"])

    def _read(self, names: Iterable[str]) -> Keys:
        return {name: one for keys in self._pieces(list(names)) for name, one in keys.items()}

    def _pieces(self, names: list[str]) -> Iterator[Keys]:
        """Those that exist, a few megabytes at a time. Each key comes whole."""
        keys: Keys = {}
        offset = 0
        while names:
            done, offset, found = self._db.one("read_keys", names=names, offset=offset)
            for name, kind, items in found:
                keys.setdefault(name.decode(), Snapshot(kind.decode(), [])).items.extend(items)
            names = names[done:]
            if not offset:
                yield keys
                keys = {}

    def _clear_leftovers(self) -> None:
        for job in self._db.command("SMEMBERS", key("leftovers")):
            while not self._db.one("clear_leftovers", job=job):
                pass

    def _charge_late(self) -> None:
        for charge in self._db.command("LRANGE", key("late-charges"), 0, 10 * AT_ONCE):
            if subject := subject_of(msgpack.unpackb(charge)[0]):
                self._history.restore(subject)
            self._db.one("charge_late", charge=charge)


def _has_idempotency_key(job: dict[bytes, bytes]) -> bool:
    return job[b"request"].decode() != request_digest(unpack(job[b"spec"], JobSpec).name)
