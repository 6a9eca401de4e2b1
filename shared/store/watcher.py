"""Watches any number of jobs with one thread, so that an awaited job holds none."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any

from warmfront.shared.errors import WarmfrontError
from warmfront.shared.store.connection import Connection
from warmfront.shared.store.keys import key

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.005, 0.05
SECONDS_PER_JOB = 0.000_1
"""With many jobs the pause grows, which keeps the watching a small part of Redis's load."""

Wanted = tuple[str, str | None]


class Watcher:
    def __init__(self, db: Connection) -> None:
        self._db, self._lock = db, threading.Lock()
        self._waiting: dict[Future[None], Wanted] = {}
        self._is_polling = False
        self._pause = SHORTEST_PAUSE_SECONDS

    @contextlib.contextmanager
    def watching(self, job: str, after: str | None) -> Iterator[Future[None]]:
        """The future is done once the job has ended, or has an event after this one."""
        future: Future[None] = Future()
        with self._lock:
            self._waiting[future], self._pause = (job, after), SHORTEST_PAUSE_SECONDS
            if not self._is_polling:
                self._is_polling = True
                threading.Thread(target=self._poll, name="warmfront-watcher", daemon=True).start()
        try:
            yield future
        finally:
            with self._lock:
                del self._waiting[future]

    def _poll(self) -> None:
        while True:
            time.sleep(max(self._pause, len(self._waiting) * SECONDS_PER_JOB))
            with self._lock:
                self._pause = min(self._pause * 1.2, LONGEST_PAUSE_SECONDS)
                waiting = dict(self._waiting)
                if not waiting:
                    self._is_polling = False
                    return
            try:
                moved = self._moved(list(waiting.values()))
            except WarmfrontError:  # Each waiter meets it in its own read.
                moved = [True] * len(waiting)
            for future, has_moved in zip(waiting, moved, strict=True):
                if has_moved:
                    with contextlib.suppress(InvalidStateError):
                        future.set_result(None)

    def _moved(self, wanted: Sequence[Wanted]) -> list[bool]:
        # Of two readers of one job, the one that is behind wakes the other for nothing.
        cursors = sorted(((job, after) for job, after in wanted if after), reverse=True)
        streams = {key("events", job): after for job, after in cursors}

        def ask(client: Any) -> Any:
            pipeline = client.pipeline(transaction=False)
            pipeline.zmscore(key("index", "status=running"), [job for job, _ in wanted])
            return (pipeline.xread(streams, 1) if streams else pipeline).execute()

        running, *found = self._db.patiently(ask)
        grown = {name.decode() for streams in found for name, _ in streams or ()}
        return [
            score is None or (after is not None and key("events", job) in grown)
            for (job, after), score in zip(wanted, running, strict=True)
        ]
