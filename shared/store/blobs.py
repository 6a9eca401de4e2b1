"""Content that is stored once, by hash: agents, prefixes, shared input and attachments."""

from __future__ import annotations

import threading

from cachetools import LRUCache

from warmfront.shared.errors import NotFound
from warmfront.shared.store.connection import Op, op
from warmfront.shared.store.history import History
from warmfront.shared.text import digest

CACHED_BYTES = 48_000_000


class Blobs:
    def __init__(self, history: History) -> None:
        self._history = history
        self._cache: LRUCache[str, bytes] = LRUCache(CACHED_BYTES, getsizeof=len)
        self._lock = threading.Lock()

    @staticmethod
    def hold(owner: str, data: bytes) -> tuple[str, Op]:
        """The content's reference, and the operation that keeps it while the owner exists."""
        ref = digest(data)
        return ref, op("hold", owner=owner, ref=ref, data=data)

    def get(self, ref: str) -> bytes:
        with self._lock:
            data = self._cache.get(ref)
        if data is None:
            data = self._history.blob(ref)
            if data is None:
                raise NotFound(f"Stored content {ref[:12]} has been deleted.")
            if len(data) <= CACHED_BYTES:
                with self._lock:
                    self._cache[ref] = data
        return data
