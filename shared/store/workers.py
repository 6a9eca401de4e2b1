"""What a worker does to stay known and to keep what it holds, and the state of its queue."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from warmfront.shared.store.connection import Connection, milliseconds
from warmfront.shared.store.keys import CELERY_PREFIX, UNACKED_KEY, key
from warmfront.shared.store.watchdog import Watchdog

PRIVATE_SUFFIX = re.compile(r"\.[0-9a-f]{12}$")


def is_private(queue: str) -> bool:
    """Whether it is an embedded client's, which ends in a random part."""
    return PRIVATE_SUFFIX.search(queue) is not None


class Load(NamedTuple):
    workers: int
    waiting: int
    in_flight: int
    """Tasks that workers have taken and not finished, over all queues."""


class Holdings(NamedTuple):
    """What lapses unless its worker renews it."""

    leases: Mapping[str, str]
    """Runs, by token."""
    reservations: Sequence[str]
    leads: Mapping[str, str]
    """Tokens, by prefix."""
    advancing: Sequence[str]
    deliveries: Sequence[str]
    slots: int
    """How many runs it offers to have at once."""


class Workers:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def renew(self, queue: str, worker: str, held: Holdings, *, private: bool) -> set[str]:
        """The tokens of the leases that are no longer valid."""
        lost = self._db.one(
            "renew",
            queue=queue,
            worker=worker,
            private=private,
            holder=self._db.holder,
            **held._asdict(),
        )
        return {token.decode() for token in lost}

    def start_watchdog(self, queue: str, worker: str, seconds: float) -> Watchdog:
        flag = key("busy", self._db.holder)
        return Watchdog(self._db.url, flag, key("workers", queue), worker, seconds)

    def sweep(self, queue: str) -> list[str]:
        """Send again what was lost or has slept enough. Returns the jobs past their deadline."""
        return [job.decode() for job in self._db.one("sweep", queue=queue)]

    def retire(self, queue: str, worker: str) -> None:
        self._db.one("retire", queue=queue, worker=worker)

    def live(self, queue: str) -> int:
        return int(self._db.one("live_workers", queue=queue))

    def load(self, queue: str) -> Load:
        reads = [("LLEN", CELERY_PREFIX + queue), ("SCARD", key("lined", f"slots:{queue}"))]
        sent, in_line, taken = self._db.commands([*reads, ("HLEN", UNACKED_KEY)])
        return Load(self.live(queue), sent + in_line, taken)

    def signal(self, name: str) -> None:
        self._db.one("signal", name=name)

    def wait_for_signal(self, name: str, seconds: float) -> bool:
        return self._db.wait_for(key("signal", name), seconds)

    def claim_chore(self, chore: str, every_seconds: float) -> bool:
        """Whether this worker is the one to do a periodic chore now."""
        return bool(self._db.one("claim_chore", chore=chore, every_ms=milliseconds(every_seconds)))
