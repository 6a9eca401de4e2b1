"""A session's view, kept in step with its log: nothing is folded before it is committed."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import RunSpec
from warmfront.shared.records.messages import text_of
from warmfront.shared.records.session_log import LogEvent, Replied
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op
from warmfront.shared.store.runs import Lease
from warmfront.shared.text import well_formed
from warmfront.workers.agent.cancellation import LeaseLost
from warmfront.workers.runtime.session_cache import SessionCache


class Journal:
    def __init__(
        self, store: Store, cache: SessionCache, run: RunSpec, lease: Lease | None
    ) -> None:
        """With no lease, commits succeed only while the session is idle."""
        self._store, self._cache, self._run, self.lease = store, cache, run, lease
        self._cursor, self.view = cache.view(run.session)

    def event(self, kind: str, /, **data: Any) -> Event:
        return Event(
            kind,
            self._store.clock(),
            self._run.step,
            self._run.id,
            data,
            agent=self._run.agent_name,
        )

    def commit(
        self,
        events: Sequence[LogEvent],
        reports: Sequence[Event] = (),
        before: Sequence[Op] = (),
        after: Sequence[Op] = (),
    ) -> list[Any]:
        """The other operations share the round trip, and run even if the lease is lost.

        Returns the results of those that came `after`.
        """
        store, run = self._store, self._run
        append = store.sessions.append(
            run.session, self.view.length, events, reports, run.job, self.lease
        )
        appended, *results = store.commit(*before, append, *after)[len(before) :]
        if not appended:
            raise LeaseLost
        for event in events:
            self.view.fold(event, self._cache.sources)
        if events:
            self._cursor = self._cursor._replace(last=events[-1])
        return results

    def report(self, *events: Event) -> None:
        store = self._store
        store.commit(store.events.publish(self._run.job, events, self._run.session, self.lease))

    def close(self, *, will_return: bool) -> None:
        if will_return:
            self._cache.remember(self._run.session, self._cursor, self.view)
        else:
            self._cache.forget(self._run.session)


FLUSH_SECONDS = 0.05
FLUSHES_PER_SECOND = 200
"""Of a whole worker. A busy one streams in larger pieces, or text would be most of Redis's load."""


class Deltas:
    """A reply's text and thinking on their way to the job's events, in few writes."""

    def __init__(
        self, store: Store, journal: Journal, load: Callable[[], int], *, held: bool = False
    ) -> None:
        """Nothing is streamed if it is `held`, for hooks that have to see the answer first."""
        self._store, self._journal, self._load, self._held = store, journal, load, held
        self._pieces: list[tuple[str, str]] = []
        self._flushed_at = time.monotonic()

    def add(self, piece: str, kind: str = "text") -> None:
        if self._held:
            return
        self._pieces.append((kind, piece))
        fair_seconds = self._load() / FLUSHES_PER_SECOND
        if time.monotonic() - self._flushed_at >= max(FLUSH_SECONDS, fair_seconds):
            self._store.commit(*self._flush())
            self._flushed_at = time.monotonic()

    def rest(self, reply: Replied) -> list[Op]:
        """To commit with the reply. A held answer goes out whole, once it has been accepted."""
        progress = self._journal.view.progress
        if self._held and progress and reply.stop == "end" and not reply.objection:
            earlier = progress.answer if progress.continuing and not reply.restarts else ""
            self._pieces = [("text", earlier + text_of(reply.blocks))]
        return self._flush()

    def _flush(self) -> list[Op]:
        pieces, self._pieces, lease, ops = self._pieces, [], self._journal.lease, []
        for kind, alike in groupby(pieces, key=itemgetter(0)):
            if lease and (text := well_formed("".join(piece for _, piece in alike))):
                delta = self._journal.event(f"{kind}.delta", text=text)
                ops.append(self._store.events.stream_text(lease, delta))
        return ops
