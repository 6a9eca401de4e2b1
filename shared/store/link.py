"""The tie between a Redis and the database that holds the rest of its history."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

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
        self.answers: list[Any] = []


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
    def is_failing(self) -> bool:
        """Whether a worker has lately been unable to write to the database."""
        return bool(self._db.command("EXISTS", key("archive-failing")))

    def report_failure(self) -> None:
        self._db.one("report_archive_failure")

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
        # Read before the lock, which a paused writer may lose to others without knowing it.
        database, seen = self.database, int(self.facts().get("version", 0))
        with database.writing() as (sql, version):
            terms = {"version": version, "anew": anew, "went_back": seen >= version}
            known = self._db.one("link", identity=database.identity, **terms)
            if known is False:
                raise self._stranger()
            if known >= version and terms["went_back"]:
                logger.error("The archive is older than Redis, and lacks history that had moved.")
            elif known < version - 1:
                self._learn(sql, known)
            yield (write := Write(sql, version))
        write.answers = self._db.run(op("linked_up_to", version=version), *write.then)[1:]

    def catch_up(self, *, anew: bool = False) -> None:
        with self.writing(anew=anew):
            pass

    def recover(self) -> None:
        """A Redis that came back empty finds the history that had moved."""
        if self.archive and self.archive.may_hold_history and not self.is_made:
            with suppress(ArchiveUnavailable):
                if self.database.version:
                    self.catch_up()

    def _learn(self, sql: sa.Connection, known: int) -> None:
        """What was written after that version, which this Redis may never have heard of."""
        from warmfront.shared.archive.lists import newest
        from warmfront.shared.archive.subjects import marked_since

        for subjects in marked_since(sql, known):
            self._db.one("mark_archived", subjects=subjects)
        for index in ("all", "sessions"):
            for moment, _ in newest(sql, [index], None, 1):
                self._db.one("raise_horizon", moment=moment)

    def _stranger(self) -> ArchiveUnavailable:
        return ArchiveUnavailable(
            f"This Redis's history is in another database than {self.database.address}. Point "
            "WARMFRONT_DATABASE_URL at that one. If it is gone: `warmfront archive --relink`."
        )
