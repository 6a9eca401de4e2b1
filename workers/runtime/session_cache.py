"""What a worker keeps in memory of the store, so that a step reads only what is new."""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass
from functools import lru_cache

from cachetools import LRUCache

from warmfront.shared.definitions.agent import Agent
from warmfront.shared.store import Store
from warmfront.shared.store.sessions import PAGE, LogCursor
from warmfront.workers.context.view import Sources, View

CACHED_VIEW_TOKENS = 8_000_000
LEAST_VIEW_TOKENS = 4_000


@dataclass(frozen=True)
class _Folded:
    cursor: LogCursor
    view: View


class SessionCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._views: LRUCache[str, _Folded] = LRUCache(CACHED_VIEW_TOKENS, getsizeof=_size)
        self._lock = threading.Lock()
        self.agent = lru_cache(256)(self._agent)
        self.sources = Sources.of(store.blobs.get)

    def view(self, session: str) -> tuple[LogCursor, View]:
        """A private copy, up to date, and the place in the log that it has reached."""
        with self._lock:
            folded = self._views.get(session)
        cursor, view = (folded.cursor, folded.view.copy()) if folded else (LogCursor(), View())
        while True:
            page = self._store.sessions.read_on(session, cursor, view.length)
            if page.start != view.length:
                view = View()
            cursor = page.cursor
            for event in page.events:
                view.fold(event, self.sources)
            if len(page.events) < PAGE:
                return cursor, view

    def remember(self, session: str, cursor: LogCursor, view: View) -> None:
        """The view must not be folded further."""
        with self._lock:
            self._views[session] = _Folded(cursor, view)

    def forget(self, session: str) -> None:
        with self._lock:
            self._views.pop(session, None)

    def _agent(self, ref: str, settings: str | None) -> Agent:
        agent = Agent.model_validate_json(self._store.blobs.get(ref))
        return agent.replace(**json.loads(settings)) if settings else agent


def _size(folded: _Folded) -> int:
    return min(CACHED_VIEW_TOKENS, max(LEAST_VIEW_TOKENS, folded.view.tokens))
