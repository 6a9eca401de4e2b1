"""Implicit caching: whole pages of a recent prefix, found most of the time."""

import hashlib
import random
import threading
from itertools import takewhile

from warmfront.simulator.core import Core
from warmfront.simulator.gemini.prompt import Prompt
from warmfront.simulator.tokens import CHARS_PER_TOKEN

PAGE_TOKENS = 4_096
_SWEEP_SECONDS = 60


def page_keys(model: str, prompt: Prompt) -> list[bytes]:
    """The hash of the prompt up to the end of each whole page, which may fall inside a block."""
    running = hashlib.sha256(model.encode())
    keys: list[bytes] = []
    start = 0
    for block in prompt.blocks:
        running.update(b"\0%b\0%b\0" % (block.part.role.encode(), block.identity))
        text, fed = block.part.text, 0
        for end in range((len(keys) + 1) * PAGE_TOKENS, start + block.tokens + 1, PAGE_TOKENS):
            upto = (end - start) * CHARS_PER_TOKEN
            running.update(text[fed:upto].encode())
            keys.append(running.digest())
            fed = upto
        running.update(text[fed:].encode())
        start += block.tokens
    return keys


class ImplicitCache:
    def __init__(self, core: Core, seed: int) -> None:
        self._core = core
        self._random = random.Random(seed)
        self._expiries: dict[bytes, float] = {}
        self._swept_at = 0.0
        self._lock = threading.Lock()

    def evict(self) -> None:
        with self._lock:
            self._expiries.clear()

    def look_up(self, keys: list[bytes], minimum: int, now: float) -> int:
        """The tokens that are read from the cache."""
        with self._lock:
            pages = sum(1 for _ in takewhile(lambda key: self._expiries.get(key, now) > now, keys))
            found = pages * PAGE_TOKENS
            # Every request draws, so that two runs with one seed have their bad luck together.
            is_lucky = self._random.random() < self._core.implicit_hit_rate
            return found if is_lucky and found >= minimum else 0

    def commit(self, keys: list[bytes], at: float) -> None:
        with self._lock:
            if at - self._swept_at >= _SWEEP_SECONDS:
                self._swept_at = at
                self._expiries = {key: end for key, end in self._expiries.items() if end > at}
            self._expiries.update(dict.fromkeys(keys, at + self._core.implicit_ttl_seconds))
