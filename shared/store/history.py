"""Reads that find a job or a session wherever it is, and bringing one back into Redis."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

from warmfront.shared.store.connection import Command, Connection, Op, Refused, op
from warmfront.shared.store.erasure import Erasure
from warmfront.shared.store.keys import PREFIX, key
from warmfront.shared.store.link import Link
from warmfront.shared.store.lists import Lists
from warmfront.shared.store.snapshots import MISSING, READS
from warmfront.shared.store.subjects import HEAD, Keys, Part, part_of, subject_of

if TYPE_CHECKING:
    import sqlalchemy as sa

CACHED_BYTES = 128_000_000
CACHE_ABOVE_BYTES = 8_000
"""Compressed. A long log is read a page at a time, and must not be fetched for each."""
PARTS_AT_ONCE = 200


class History:
    def __init__(self, db: Connection, link: Link) -> None:
        self._db, self.link = db, link
        self.lists, self.erasure = Lists(db, link), Erasure(db, link)
        self._large: LRUCache[tuple[str, str], tuple[int, Part]] = LRUCache(
            CACHED_BYTES, getsizeof=lambda cached: min(cached[1].size, CACHED_BYTES)
        )
        self._lock = threading.Lock()

    def read(self, commands: Sequence[Command]) -> list[Any]:
        """Redis's answers, but the archive's for the keys of a subject that has moved."""
        owners = [subject_of(str(words[1])) if words[0] in READS else None for words in commands]
        if not (subjects := list(filter(None, set(owners)))):
            return self._db.send(commands)
        # Before and after, since a full Redis refuses a transaction.
        roots = ("EXISTS", *(PREFIX + subject for subject in subjects))
        while True:
            before, *answers, after = self._db.send([roots, *commands, roots])
            if before == after == len(subjects) or not self.link.is_made:
                return answers
            places = self._whereabouts(subjects)
            moved = {s for s, place in zip(subjects, places, strict=True) if place == b"archive"}
            if before == after == places.count(b"redis"):
                break
        asked = {n: (s, str(commands[n][1])) for n, s in enumerate(owners) if s and s in moved}
        found = self._archived(list(asked.values())) if asked else {}
        for number, (subject, name) in asked.items():
            if PREFIX + subject in found:
                command, _, *words = commands[number]
                answers[number] = READS[command](found.get(name, MISSING), *words)
        return answers

    def blob(self, ref: str) -> bytes | None:
        data: bytes | None = self._db.command("GET", key("blob", ref))
        if data is None and self.link.is_made:
            from warmfront.shared.archive.subjects import read_blob

            with self.link.reading() as sql:
                return read_blob(sql, ref)
        return data

    def knows_id(self, subject: str) -> bool:
        """Whether a chat, or a job with an idempotency key, exists. Redis alone can tell."""
        return bool(self._db.one("knows_id", subject=subject))

    def restore(self, subject: str) -> bool:
        """Whether it was in the archive, and is now in Redis. The copy stays until it moves."""
        was_archived = False
        while token := self._db.one("begin_restore", subject=subject, token=self._db.new_token()):
            guard = op("keep_restoring", subject=subject, token=token)
            try:
                with self.link.reading() as sql:
                    for ops in self._restoring(sql, subject):
                        was_archived = True
                        self._db.run(guard, *ops)
                if not was_archived:
                    self._db.run(guard, op("give_up_restoring", subject=subject))
                return was_archived
            except Refused:
                was_archived = self._whereabouts([subject]) == [b"redis"]
        return was_archived

    def _restoring(self, sql: sa.Connection, subject: str) -> Iterator[list[Op]]:
        """The last batch brings the root, and nothing is read from Redis until then."""
        from warmfront.shared.archive import subjects as table

        heads = [Part.of(row.data) for row in table.read_parts(sql, [subject], [HEAD])]
        if not heads:
            return
        last, is_job = heads[0].keys, subject.startswith("job:")
        names = [] if heads[0].is_whole else [n for n in table.part_names(sql, subject) if n]
        # The keys of runs go ahead, each after those by which a crash's leftovers are found.
        names.sort(key=lambda name: (not name.startswith("runs:"), not name.startswith("run:")))
        for start in range(0, len(names), PARTS_AT_ONCE):
            rows = table.read_parts(sql, [subject], names[start : start + PARTS_AT_ONCE])
            keys = {name: one for row in rows for name, one in Part.of(row.data).keys.items()}
            late = (key("page", ""), key("events", "")) if is_job else PREFIX
            last |= {name: keys.pop(name) for name in list(keys) if name.startswith(late)}
            if keys:
                yield [_put(keys)]
        refs = [ref.decode() for ref in last.get(key("holds", subject), MISSING).items]
        contents = ((ref, table.read_blob(sql, ref)) for ref in refs)
        holds = [op("hold", owner=subject, ref=ref, data=data) for ref, data in contents if data]
        places = table.places_of(sql, [subject]).get(subject, {})
        yield [_put(last), *holds, op("end_restore", subject=subject, places=places)]

    def _whereabouts(self, subjects: Sequence[str]) -> list[bytes]:
        return list(self._db.one("whereabouts", subjects=subjects))

    def _archived(self, wanted: Sequence[tuple[str, str]]) -> Keys:
        """These keys of these subjects, among others."""
        found: Keys = {}
        with self.link.reading() as sql:
            heads = dict(self._parts(sql, {subject for subject, _ in wanted}, [HEAD]))
            others: dict[str, set[str]] = defaultdict(set)
            for subject, name in wanted:
                if subject in heads and not heads[subject].is_whole and part_of(name) != HEAD:
                    others[subject].add(part_of(name))
            for part in heads.values():
                found |= part.keys
            for subject, names in others.items():
                for _, part in self._parts(sql, [subject], names):
                    found |= part.keys
        return found

    def _parts(
        self, sql: sa.Connection, subjects: Collection[str], names: Collection[str]
    ) -> Iterator[tuple[str, Part]]:
        """One part of many subjects, or many parts of one."""
        from warmfront.shared.archive.subjects import read_parts

        wanted = {(subject, name) for subject in subjects for name in names}
        with self._lock:
            cached = {place: self._large[place] for place in wanted if place in self._large}
        for subject, name, version in read_parts(sql, *_sides(cached), data=False):
            if cached[subject, name][0] == version:
                wanted.remove((subject, name))
                yield subject, cached[subject, name][1]
        for subject, name, version, data in read_parts(sql, *_sides(wanted)):
            yield subject, (part := Part.of(data))
            if len(data) > CACHE_ABOVE_BYTES:
                with self._lock:
                    self._large[subject, name] = version, part


def _sides(places: Collection[tuple[str, str]]) -> tuple[set[str], set[str]]:
    return {subject for subject, _ in places}, {name for _, name in places}


def _put(keys: Keys) -> Op:
    return op("put_keys", keys=[(name, one.type, one.items) for name, one in keys.items()])
