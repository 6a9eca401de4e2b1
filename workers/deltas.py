"""A reply's text on its way to the job's events, in few writes."""

from __future__ import annotations

import time

from warmfront.shared.store.connection import Op
from warmfront.shared.text import well_formed
from warmfront.workers.work import Work

FLUSH_SECONDS = 0.05
FLUSHES_PER_SECOND = 200
"""Of a whole worker. A busy one streams in larger pieces, or text would be most of Redis's load."""


class Deltas:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._pieces: list[str] = []
        self._flushed_at = time.monotonic()

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        fair_seconds = self._work.runtime.keeper.load / FLUSHES_PER_SECOND
        if time.monotonic() - self._flushed_at >= max(FLUSH_SECONDS, fair_seconds):
            self._work.store.db.run(*self.rest())
            self._flushed_at = time.monotonic()

    def rest(self) -> list[Op]:
        text, self._pieces = well_formed("".join(self._pieces)), []
        work = self._work
        delta, lease = work.journal.event("text.delta", text=text), work.control.lease
        return [work.store.events.stream_text(lease, delta)] if text and lease else []
