"""The tie between a Redis and the database that holds the rest of its history."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from warmfront.shared.archive import Archive
from warmfront.shared.errors import ArchiveUnavailable
from warmfront.shared.store.connection import Connection, Op, op
from warmfront.shared.store.keys import key

if TYPE_CHECKING:
    import sqlalchemy as sa

    from warmfront.shared.archive.database import Database

logger = logging.getLogger("warmfront")


class Write:
    """One transaction of the database, and what Redis may do once that is on disk."""

    def __init__(self, sql: sa.Connection, version: int) -> None:
        self.sql, self.version = sql, version
        self.then: list[Op] = []


class Link:
    def __init__(self, db: Connection, archive: Archive | None) -> None:
        self._db, self.archive = db, archive

    def facts(self) -> dict[str, str]:
        """Empty until something has moved. `link.lua` lists them."""
        fields = self._db.command("HGETALL", key("archive"))
        return {name.decode(): value.decode() for name, value in fields.items()}

    @property
    def is_made(self) -> bool:
        return bool(self._db.command("EXISTS", key("archive")))

    @property
    def database(self) -> Database:
        if self.archive is None:
            raise ArchiveUnavailable(
                "Older history is in the archive. Set WARMFRONT_DATABASE_URL to the database "
                "that the workers use."
            )
        return self.archive.database

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        database = self.database
        if self.facts().get("identity") not in (None, database.identity):
            raise self._stranger()
        with database.reading() as sql:
            yield sql

    @contextmanager
    def writing(self, *, anew: bool = False) -> Iterator[Write]:
        """With `anew`, this database takes the place of the one that Redis was tied to."""
        database = self.database
        with database.writing() as (sql, version):
            known = self._db.one("link", identity=database.identity, version=version, anew=anew)
            if known is False:
                raise self._stranger()
            if known >= version:
                logger.error("The archive is older than Redis, and lacks history that had moved.")
            yield (write := Write(sql, version))
        self._db.run(op("linked_up_to", version=version), *write.then)

    def _stranger(self) -> ArchiveUnavailable:
        return ArchiveUnavailable(
            f"This Redis's history is in another database than {self.database.address}. Point "
            "WARMFRONT_DATABASE_URL at that one. If it is gone: `warmfront archive --relink`."
        )
