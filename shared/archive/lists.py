"""Lists of jobs and of sessions, by time."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import sqlalchemy as sa

from warmfront.shared.archive.tables import entries, sizes

Entry = tuple[int, str]
"""Milliseconds and an id."""


def digest_of(name: str) -> bytes:
    return hashlib.blake2b(name.encode(), digest_size=16).digest()


def sizes_of(sql: sa.Connection, names: Sequence[str]) -> list[int]:
    digests = list(map(digest_of, names))
    found = {
        row.list: row.size for row in sql.execute(sizes.select().where(sizes.c.list.in_(digests)))
    }
    return [found.get(digest, 0) for digest in digests]


def newest(
    sql: sa.Connection, names: Sequence[str], before: Entry | None, limit: int, offset: int = 0
) -> list[Entry]:
    """What is in all of the lists. The shortest is walked, and the others are looked up."""
    if len(names) > 1:
        names = [name for _, name in sorted(zip(sizes_of(sql, names), names, strict=True))]
    place = (entries.c.milliseconds, entries.c.id)
    statement = sa.select(*place).where(entries.c.list == digest_of(names[0]))
    for name in names[1:]:
        other = entries.alias()
        is_same = (other.c.milliseconds == entries.c.milliseconds, other.c.id == entries.c.id)
        statement = statement.where(sa.exists().where(other.c.list == digest_of(name), *is_same))
    if before:
        statement = statement.where(sa.tuple_(*place) < tuple(before))
    statement = statement.order_by(*(column.desc() for column in place))
    return [(at, id) for at, id in sql.execute(statement.limit(limit).offset(offset or None))]
