"""A session's view, kept in step with its log: nothing is folded before it is committed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from warmfront.shared.events import Event
from warmfront.shared.log import LogEvent
from warmfront.shared.store.connection import Op
from warmfront.shared.store.runs import Lease
from warmfront.shared.work import RunSpec
from warmfront.workers.outcomes import LeaseLost
from warmfront.workers.runtime import Runtime


class Journal:
    def __init__(self, runtime: Runtime, run: RunSpec, lease: Lease | None) -> None:
        """With no lease, commits succeed only while the session is idle."""
        self._runtime = runtime
        self._run = run
        self._lease = lease
        self._bookmark, self.view = runtime.library.view(run.session)

    def event(self, kind: str, /, **data: Any) -> Event:
        return Event(kind, self._runtime.clock(), self._run.step, self._run.id, data)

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
        store, run = self._runtime.store, self._run
        append = store.sessions.append(
            run.session, self.view.length, events, reports, run.job, self._lease
        )
        appended, *results = store.db.run(*before, append, *after)[len(before) :]
        if not appended:
            raise LeaseLost
        for event in events:
            self.view.fold(event, self._runtime.library.sources)
        if events:
            self._bookmark = self._bookmark._replace(last=events[-1])
        return results

    def report(self, *events: Event) -> None:
        store = self._runtime.store
        store.db.run(store.events.publish(self._run.job, events, self._run.session, self._lease))

    def close(self, *, will_return: bool) -> None:
        if will_return:
            self._runtime.library.remember(self._run.session, self._bookmark, self.view)
        else:
            self._runtime.library.forget(self._run.session)
