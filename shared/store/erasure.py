"""Deletion's second half. Redis hides a deleted subject at once, and queues it for the archive."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping

import msgpack

from warmfront.shared.errors import ArchiveUnavailable
from warmfront.shared.store.connection import Connection, op
from warmfront.shared.store.keys import PREFIX, key
from warmfront.shared.store.link import Link, Write
from warmfront.shared.store.snapshots import MISSING, Snapshot
from warmfront.shared.store.subjects import HEAD, Part, kind_listed_in

AT_ONCE = 500


class Erasure:
    def __init__(self, db: Connection, link: Link) -> None:
        self._db, self._link = db, link

    def confirm(self) -> None:
        """For a user who has just deleted something that the archive holds."""
        try:
            self.finish()
        except ArchiveUnavailable as error:
            raise ArchiveUnavailable(
                f"The deletion is recorded, and a worker will finish it. {error}"
            ) from None

    def finish(self) -> None:
        # Those that are queued meanwhile are their own callers' concern.
        for _ in range(-(-self._db.command("HLEN", key("to-erase")) // AT_ONCE)):
            with self._link.writing() as write:
                found = self._db.command("HRANDFIELD", key("to-erase"), AT_ONCE, "WITHVALUES")
                self._erase(
                    write, dict(zip(map(bytes.decode, found[::2]), found[1::2], strict=True))
                )

    def expire(self, owner: str, moment: float, is_stopped: Callable[[], bool]) -> None:
        """The owner's archived jobs that ended before then, and idle sessions that have none."""
        if not self._link.is_made:
            return
        from warmfront.shared.archive import lists

        for index in (f"ended={owner}", f"sessions={owner}"):
            before: lists.Entry = (int(moment * 1000), "")
            while not is_stopped():
                with self._link.reading() as sql:
                    if not lists.newest(sql, [index], before, 1):
                        break
                # Under the lock, so that none of them is used and moves again meanwhile.
                with self._link.writing() as write:
                    found = lists.newest(write.sql, [index], before, AT_ONCE)
                    subjects = [f"{kind_listed_in(index)}:{id}" for _, id in found]
                    self._expire(write, subjects)
                before = found[-1] if found else (0, "")

    def _expire(self, write: Write, subjects: list[str]) -> None:
        heads = _heads(write, [one for one in subjects if one.startswith("session:")])
        in_use = {one for one, head in heads.items() if _jobs_key(one) in head.keys}
        if doomed := [one for one in subjects if one not in in_use]:
            hidden = self._db.run(*(op("expire_archived", subject=one) for one in doomed))
            queued = self._db.command("HMGET", key("to-erase"), *doomed)
            outcomes = zip(doomed, hidden, queued, strict=True)
            self._erase(
                write, {one: note for one, is_hidden, note in outcomes if is_hidden and note}
            )

    def _erase(self, write: Write, queued: Mapping[str, bytes]) -> None:
        from warmfront.shared.archive.subjects import Writer

        writer, turns = Writer(write.sql, write.version), defaultdict(set)
        heads = _heads(write, [one for one in queued if one.startswith("job:")])
        for subject, note in queued.items():
            root = heads.get(subject, Part({})).keys.get(PREFIX + subject, MISSING)
            chat = msgpack.unpackb(note)[1] or root.pairs.get(b"session", b"").decode()
            write.then.append(op("erased", subject=subject, queued=note, chat=chat or None))
            if chat:
                turns[f"session:{chat}"].add(subject.removeprefix("job:").encode())
        writer.remove(list(queued))
        for session, head in _heads(write, list(turns)).items():
            jobs = head.keys.pop(_jobs_key(session), MISSING).pairs.items()
            if left := [item for pair in jobs if pair[0] not in turns[session] for item in pair]:
                head.keys[_jobs_key(session)] = Snapshot("zset", left)
            writer.replace_part(session, HEAD, head.compressed())
        writer.finish()


def _heads(write: Write, subjects: list[str]) -> dict[str, Part]:
    from warmfront.shared.archive.subjects import read_parts

    return {row.subject: Part.of(row.data) for row in read_parts(write.sql, subjects, [HEAD])}


def _jobs_key(session: str) -> str:
    return key("session-jobs", session.removeprefix("session:"))
