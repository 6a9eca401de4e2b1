"""Jobs and sessions in SQL: their parts, their blobs and their places in lists."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from warmfront.shared.archive.database import insert
from warmfront.shared.archive.lists import digest_of
from warmfront.shared.archive.tables import blobs, entries, holds, parts, sizes, subjects

AT_ONCE = 500
BYTES_AT_ONCE = 8_000_000
T = TypeVar("T")
Places = dict[str, int]
"""A subject's time in each list that it is in."""


class Writer:
    """Gathers rows, since one statement for many is far quicker than one for each."""

    def __init__(self, sql: sa.Connection, version: int) -> None:
        self._sql, self._version = sql, version
        self._rows: dict[sa.Table, list[dict[str, Any]]] = {
            table: [] for table in (subjects, entries, holds, parts)
        }
        self._bytes = 0
        self._growth: Counter[bytes] = Counter()
        self._released: set[str] = set()

    def remove(self, names: Sequence[str]) -> None:
        sql, found = self._sql, places_of(self._sql, names)
        listed = [row for name, places in found.items() for row in _entries(name, places)]
        self._growth.subtract(row["list"] for row in listed)
        if listed:
            is_it = (column == sa.bindparam(column.name) for column in entries.c)
            sql.execute(sa.delete(entries).where(*is_it), listed)
        for some in _chunks(found):
            released = sa.delete(holds).where(holds.c.subject.in_(some)).returning(holds.c.ref)
            self._released.update(sql.scalars(released))
            for table in (parts, subjects):
                sql.execute(sa.delete(table).where(table.c.subject.in_(some)))

    def add(self, subject: str, places: Places, refs: Iterable[str], *, marked: bool) -> None:
        listed, marked_in = list(_entries(subject, places)), self._version if marked else None
        self._growth.update(row["list"] for row in listed)
        self._rows[entries] += listed
        self._rows[holds] += [{"subject": subject, "ref": ref} for ref in refs]
        packed = msgspec.msgpack.encode(places)
        self._rows[subjects].append({"subject": subject, "marked_in": marked_in, "entries": packed})

    def add_part(self, subject: str, name: str, data: bytes) -> None:
        row = {"subject": subject, "name": name, "version": self._version, "data": data}
        self._rows[parts].append(row)
        self._bytes += len(data)
        if self._bytes > BYTES_AT_ONCE or len(self._rows[parts]) > AT_ONCE:
            self._flush(parts)
            self._bytes = 0

    def replace_part(self, subject: str, name: str, data: bytes) -> None:
        is_it = (parts.c.subject == subject, parts.c.name == name)
        self._sql.execute(sa.update(parts).where(*is_it).values(data=data, version=self._version))

    def finish(self, content_of: Callable[[str], bytes | None] = lambda ref: None) -> None:
        """`content_of` is asked for each blob that is held and not yet stored."""
        sql, held = self._sql, {row["ref"] for row in self._rows[holds]}
        for table in self._rows:
            self._flush(table)
        for some in _chunks(held):
            stored = sql.scalars(sa.select(blobs.c.ref).where(blobs.c.ref.in_(some)))
            for ref in set(some) - set(stored):
                if (data := content_of(ref)) is not None:
                    sql.execute(sa.insert(blobs), {"ref": ref, "data": data})
        for some in _chunks(self._released - held):
            is_held = sa.exists().where(holds.c.ref == blobs.c.ref)
            sql.execute(sa.delete(blobs).where(blobs.c.ref.in_(some), ~is_held))
        if growth := [{"list": name, "size": n} for name, n in self._growth.items() if n]:
            grow = insert(sql, sizes)
            summed = {"size": sizes.c.size + grow.excluded.size}
            sql.execute(grow.on_conflict_do_update(index_elements=["list"], set_=summed), growth)
        for names in _chunks(name for name, change in self._growth.items() if change < 0):
            sql.execute(sa.delete(sizes).where(sizes.c.list.in_(names), sizes.c.size == 0))

    def _flush(self, table: sa.Table) -> None:
        if rows := self._rows[table]:
            self._sql.execute(sa.insert(table), rows)
            self._rows[table] = []


def places_of(sql: sa.Connection, names: Collection[str]) -> dict[str, Places]:
    """Leaves out those that are not stored."""
    wanted = sa.select(subjects.c.subject, subjects.c.entries)
    return {
        name: msgspec.msgpack.decode(packed, type=Places)
        for some in _chunks(names)
        for name, packed in sql.execute(wanted.where(subjects.c.subject.in_(some)))
    }


_NAMED = (
    parts.c.subject.in_(sa.bindparam("subjects", expanding=True)),
    parts.c.name.in_(sa.bindparam("names", expanding=True)),
)
_PARTS = sa.select(parts).where(*_NAMED)
_VERSIONS = sa.select(parts.c.subject, parts.c.name, parts.c.version).where(*_NAMED)


def read_parts(
    sql: sa.Connection, owners: Collection[str], names: Collection[str], *, data: bool = True
) -> Iterator[Any]:
    """Rows of the subject, the name, the version and, if asked for, the data."""
    for some_owners in _chunks(owners):
        for some_names in _chunks(names):
            wanted = {"subjects": some_owners, "names": some_names}
            yield from sql.execute(_PARTS if data else _VERSIONS, wanted).all()


def part_names(sql: sa.Connection, subject: str) -> Sequence[str]:
    return sql.scalars(sa.select(parts.c.name).where(parts.c.subject == subject)).all()


def read_blob(sql: sa.Connection, ref: str) -> bytes | None:
    data: bytes | None = sql.scalar(sa.select(blobs.c.data).where(blobs.c.ref == ref))
    return data


def marked_since(sql: sa.Connection, version: int) -> Iterator[list[str]]:
    return _chunks(sql.scalars(sa.select(subjects.c.subject).where(subjects.c.marked_in > version)))


def _entries(subject: str, places: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    for name, moment in places.items():
        yield {"list": digest_of(name), "milliseconds": moment, "id": subject.partition(":")[2]}


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, AT_ONCE)):
        yield chunk
