"""A worker's own part in keeping to a rate limit: reading its headers, and starting gently."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from warmfront.shared.store.pace import Told

FIRST_WINDOW = 8
REFUSAL_SECONDS = 0.3
"""A refusal comes quickly, so a call that has gone this long without one was taken."""
IDLE_SECONDS = 600
_HEADERS = (
    ("requests", "anthropic-ratelimit-requests-{}"),
    ("input_tokens", "anthropic-ratelimit-input-tokens-{}"),
    ("output_tokens", "anthropic-ratelimit-output-tokens-{}"),
    ("requests", "x-ratelimit-{}-requests"),
    ("tokens", "x-ratelimit-{}-tokens"),
)


def limits_in(headers: Mapping[str, str]) -> Told:
    told = {}
    for unit, name in _HEADERS:
        limit, remaining = (headers.get(name.format(part), "") for part in ("limit", "remaining"))
        if _is_count(limit) and _is_count(remaining) and int(limit):
            told[unit] = int(limit), int(remaining)
    return told


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 16


class SlowStart:
    """Bounds the calls that could still be refused, so that a wave does not meet a limit all at
    once. Each call that is taken makes room for two."""

    def __init__(self) -> None:
        self._window, self._used_at = FIRST_WINDOW, 0.0
        self._unheard: dict[object, float] = {}
        """When each was sent."""
        self._changed = threading.Condition()

    @contextmanager
    def trying(self, call: object, *, waits: bool) -> Iterator[None]:
        with self._changed:
            if time.monotonic() - self._used_at > IDLE_SECONDS:
                self._window = FIRST_WINDOW
            while waits and (seconds := self._seconds_until_room()):
                self._changed.wait(seconds)
            self._unheard[call], self._used_at = math.inf, time.monotonic()
        try:
            yield
        finally:
            self.leave(call)

    def sent(self, call: object) -> None:
        with self._changed:
            if call in self._unheard:
                self._unheard[call] = time.monotonic()

    def taken(self, call: object) -> None:
        self.leave(call, growth=1)

    def leave(self, call: object, growth: int = 0) -> None:
        with self._changed:
            if self._unheard.pop(call, None) is not None:
                self._window += growth
                self._changed.notify(1 + growth)

    def _seconds_until_room(self) -> float:
        while len(self._unheard) >= self._window:
            oldest, since = min(self._unheard.items(), key=lambda pair: pair[1])
            if (left := since + REFUSAL_SECONDS - time.monotonic()) > 0:
                return min(left, REFUSAL_SECONDS)
            self.taken(oldest)
        return 0
