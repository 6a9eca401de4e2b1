"""When each entry of a cache lapses."""

from collections.abc import Mapping
from threading import Lock

_SWEEP_SECONDS = 60


class Expiries:
    def __init__(self) -> None:
        self._ends: dict[bytes, float] = {}
        self._swept_at = 0.0
        self._lock = Lock()

    def is_live(self, key: bytes, now: float) -> bool:
        return self._ends.get(key, now) > now

    def extend(self, lifetimes: Mapping[bytes, float], at: float) -> None:
        with self._lock:
            if at - self._swept_at >= _SWEEP_SECONDS:
                self._swept_at = at
                self._ends = {key: end for key, end in self._ends.items() if end > at}
            for key, seconds in lifetimes.items():
                self._ends[key] = max(self._ends.get(key, 0), at + seconds)

    def evict(self) -> None:
        with self._lock:
            self._ends = {}
