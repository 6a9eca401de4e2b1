"""Lists of jobs and of sessions: Redis's indexes, merged with their continuation in the archive."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

from warmfront.shared.store.connection import Connection
from warmfront.shared.store.keys import key
from warmfront.shared.store.link import Link
from warmfront.shared.store.subjects import kind_listed_in

if TYPE_CHECKING:
    import sqlalchemy as sa

SCAN_BATCH = 1000
NEVER_ARCHIVED = {"status=running", "status=waiting"}


class Position(NamedTuple):
    """A place in an index. It stays put as newer entries arrive, where an offset would slide."""

    milliseconds: int
    name: str


class Lists:
    def __init__(self, db: Connection, link: Link) -> None:
        self._db, self._link = db, link

    def sizes(self, indexes: Sequence[str]) -> list[int]:
        sizes = self.live_sizes(indexes)
        if self._horizon() is None or NEVER_ARCHIVED.issuperset(indexes):
            return sizes
        from warmfront.shared.archive.lists import sizes_of

        with self._link.reading() as sql:
            archived = sizes_of(sql, indexes)
            stale = [places for _, places in self._stale(sql, indexes)]
        return [
            live + old - sum(index in places for places in stale)
            for index, live, old in zip(indexes, sizes, archived, strict=True)
        ]

    def live_sizes(self, indexes: Sequence[str]) -> list[int]:
        return self._db.commands([("ZCARD", key("index", name)) for name in indexes])

    def page(self, indexes: Sequence[str], limit: int, offset: int = 0) -> list[str]:
        """What is in all of the indexes, newest first."""
        if limit <= 0:
            return []
        if len(indexes) == 1:
            found = self._db.command(
                "ZREVRANGE", key("index", indexes[0]), offset, offset + limit - 1
            )
            if self._horizon(indexes) is None:
                return [name.decode() for name in found]
        before, offset = self._leap(indexes, offset)
        found = self.newest(indexes, before, min(offset + limit, SCAN_BATCH))
        return [position.name for position in islice(found, offset, offset + limit)]

    def newest(
        self, indexes: Sequence[str], before: Position | None, batch: int
    ) -> Iterator[Position]:
        """What is in all of the indexes. The database is asked only once the list reaches it."""
        while True:
            # Redis is read first, so what moves meanwhile is found in the archive.
            live = list(islice(self._live(indexes, before, batch), batch))
            horizon = self._horizon(indexes)
            found = [one for one in live if horizon is None or one.milliseconds > horizon]
            ends = live[batch - 1 :]
            if found and horizon is not None:
                ends = found[-1:]
            elif horizon is not None:
                archived = self._archived(indexes, before, batch)
                ends += archived[batch - 1 :]
                merged = sorted({*live, *self._current(indexes, archived)}, reverse=True)
                found = [one for one in merged if not ends or one >= max(ends)]
            yield from found
            if not ends:
                return
            before = max(ends)

    def _horizon(self, indexes: Sequence[str] = ()) -> int | None:
        """Nothing in the archive is newer. `None` if it has nothing for these indexes."""
        if NEVER_ARCHIVED.intersection(indexes):
            return None
        newest = self._db.command("HGET", key("archive"), "newest")
        return int(newest) if newest else None

    def _archived(
        self, indexes: Sequence[str], before: Position | None, limit: int
    ) -> list[Position]:
        from warmfront.shared.archive.lists import newest

        with self._link.reading() as sql:
            return [Position(*entry) for entry in newest(sql, indexes, before, limit)]

    def _current(self, indexes: Sequence[str], archived: list[Position]) -> list[Position]:
        """Without what has been deleted, or is back in Redis and has changed its place there."""
        kind, names = kind_listed_in(indexes[0]), [position.name for position in archived]
        if not names:
            return []
        places = self._db.one("whereabouts", subjects=[f"{kind}:{name}" for name in names])
        scores = self._db.commands([("ZMSCORE", key("index", name), *names) for name in indexes])
        return [
            position
            for position, place, *live in zip(archived, places, *scores, strict=True)
            if place == b"archive" or all(at and float(at) == position.milliseconds for at in live)
        ]

    def _stale(
        self, sql: sa.Connection, indexes: Sequence[str]
    ) -> Iterator[tuple[str, dict[str, int]]]:
        """The id and the archived places of each subject whose copy no longer counts."""
        from warmfront.shared.archive.subjects import places_of

        kinds = set(map(kind_listed_in, indexes))
        reads = [("HKEYS", key("to-erase")), *(("SMEMBERS", key("copied", kind)) for kind in kinds)]
        subjects = {one.decode() for found in self._db.commands(reads) for one in found}
        return ((one.partition(":")[2], at) for one, at in places_of(sql, subjects).items())

    def _leap(self, indexes: Sequence[str], offset: int) -> tuple[Position | None, int]:
        """A place short of the offset, which SQL counts to far more quickly, and what is left."""
        if offset <= SCAN_BATCH or self._horizon(indexes) is None:
            return None, offset
        if (leap := offset - min(self.live_sizes(indexes))) <= 0:
            return None, offset
        from warmfront.shared.archive.lists import newest

        with self._link.reading() as sql:
            if not (found := newest(sql, indexes, None, 1, leap - 1)):
                return Position(0, ""), 0
            place = Position(*found[0])
            stale = sum(
                set(indexes) <= set(places) and (places[indexes[0]], id) >= place
                for id, places in self._stale(sql, indexes)
            )
        live = sum(1 for _ in takewhile(place.__le__, self._live(indexes, None, SCAN_BATCH)))
        return place, offset - (leap - stale + live)

    def _live(
        self, indexes: Sequence[str], before: Position | None, batch: int
    ) -> Iterator[Position]:
        """The smallest index is walked, in batches."""
        by_size = sorted(zip(self.live_sizes(indexes), indexes, strict=True))
        walked, *others = (key("index", name) for _, name in by_size)
        batch = SCAN_BATCH if others else batch
        while True:
            found = self._older(walked, before, batch)
            if not found:
                return
            before, names = found[-1], [position.name for position in found]
            scores = self._db.commands([("ZMSCORE", other, *names) for other in others])
            for position, *elsewhere in zip(found, *scores, strict=True):
                if None not in elsewhere:
                    yield position

    def _older(self, index: str, before: Position | None, limit: int) -> list[Position]:
        newest, offset = before.milliseconds if before else "+inf", 0
        # Entries of the same millisecond as `before` come back too, and may fill a batch.
        while pairs := self._db.patiently(
            lambda client, start=offset: client.zrevrangebyscore(  # type: ignore[misc]
                index, newest, "-inf", start, limit, withscores=True
            )
        ):
            found = (Position(int(score), name.decode()) for name, score in pairs)
            if older := [position for position in found if not before or position < before]:
                return older
            offset += limit
        return []
