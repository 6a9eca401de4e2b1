"""Gemini's explicit caches: which exist, who is making one, who holds it, and who paid."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from warmfront.shared.store.connection import Connection, Op, milliseconds, op
from warmfront.shared.store.keys import key
from warmfront.shared.store.ledger import NANO
from warmfront.shared.store.runs import Lease

Keep = Literal["session", "job", "lifetime"]
"""A cache is kept while a session holds it, while a holder's job runs, or until it expires."""


class CacheRecord(NamedTuple):
    id: str
    """The digest of the account, the model and all that the cache holds."""
    label: str
    """Unique to one attempt at making it, and shown to the provider as its display name."""
    name: str
    """The provider's name for it. Empty while it is being made."""
    expires: float
    tokens: int
    place: tuple[int, int]


class Survey(NamedTuple):
    records: dict[str, CacheRecord]
    held: str
    """The id of the cache that the session's last call used, if it used one."""
    paused: bool
    recent_jobs: int
    """Those that began a session with this head in the last five to ten minutes."""
    implicit_hits: int
    implicit_chances: int


class ExplicitCaches:
    def __init__(self, db: Connection, account: str, clock: Callable[[], float]) -> None:
        self._db = db
        self.account = account
        self.clock = clock

    def survey(self, session: str, ids: Sequence[str], model: str, job: str | None) -> Survey:
        """`ids` begin with the head's. A session's first call names its job, to be counted."""
        asked = {"session": session, "ids": ids, "head": ids[0], "model": model, "job": job}
        found, held, paused, *counts = self._run("survey_caches", **asked)
        records = {record.id: record for record in map(_record, found)}
        return Survey(records, held.decode(), bool(paused), *counts)

    def claim(
        self, id: str, label: str, place: tuple[int, int], keep: Keep, lease: Lease
    ) -> CacheRecord | None:
        """Hold the cache. If the record has this label, it is the caller's to make.

        Returns `None` if the lease is lost.
        """
        run = lease.run
        holder = {"run": run.id, "token": lease.token, "session": run.session, "job": run.job}
        where = {"position": place[0], "blocks": place[1]}
        found = self._run("claim_cache", id=id, label=label, keep=keep, **holder, **where)
        return _record(found) if found else None

    def leave(self, session: str) -> None:
        self._run("leave_cache", session=session)

    def record(self, record: CacheRecord, payment: str, since: float, usd_per_second: float) -> Op:
        """The reservation `payment`, which is settled next, covers storage from `since`."""
        paid = {"payment": payment, "since": since, "nanousd_per_second": usd_per_second * NANO}
        return self._op("record_cache", **record._asdict(), **paid)

    def forget(self, record: CacheRecord, *, stray: bool = False) -> Op:
        """A `stray` may exist at the provider, so it will be looked for."""
        return self._op("forget_cache", id=record.id, label=record.label, stray=stray)

    def refund(self, label: str) -> Op:
        """Gives back the storage that was paid for and will not be used."""
        return self._op("refund_cache", label=label)

    @staticmethod
    def pause(head: str, seconds: float) -> Op:
        return op("pause_caching", head=head, wait_ms=milliseconds(seconds))

    def is_paused(self, head: str) -> bool:
        return bool(self._db.command("EXISTS", key("cache-pause", head)))

    def take_unused(self) -> Iterator[tuple[str, str]]:
        """The label and name of each cache that nobody wants, for the caller to delete."""
        cursor = None
        while cursor != b"0":
            cursor, unused = self._run("take_unused_caches", cursor=cursor or "0")
            yield from ((label.decode(), name.decode()) for label, name in unused)

    def take_strays(self) -> set[str]:
        """The labels of attempts that ended with no record of a cache."""
        return {member.decode().split()[0] for member in self._run("take_stray_caches")}

    def record_lookup(self, model: str, *, hit: bool) -> None:
        self._run("record_lookup", model=model, hit=hit)

    def _op(self, operation: str, /, **arguments: Any) -> Op:
        return op(operation, account=self.account, now=self.clock(), **arguments)

    def _run(self, operation: str, /, **arguments: Any) -> Any:
        return self._db.run(self._op(operation, **arguments))[0]


def _record(fields: Sequence[Any]) -> CacheRecord:
    id, label, name, expires, tokens, position, blocks = fields
    place = (int(position), int(blocks))
    return CacheRecord(
        id.decode(), label.decode(), name.decode(), float(expires), int(tokens), place
    )
