"""Implicit caching: whole pages of a recent prefix, found most of the time."""

import hashlib
import random
from itertools import takewhile

from warmfront.simulator.core import Core
from warmfront.simulator.gemini.prompt import Prompt
from warmfront.simulator.serving.expiries import Expiries
from warmfront.simulator.tokens import CHARS_PER_TOKEN

PAGE_TOKENS = 4_096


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


class ImplicitCache(Expiries):
    def __init__(self, core: Core, seed: int) -> None:
        super().__init__()
        self._core = core
        self._random = random.Random(seed)

    def look_up(self, keys: list[bytes], minimum: int, now: float) -> int:
        """The tokens that are read from the cache."""
        found = PAGE_TOKENS * sum(1 for _ in takewhile(lambda key: self.is_live(key, now), keys))
        # Every request draws, so that two runs with one seed have their bad luck together.
        is_lucky = self._random.random() < self._core.implicit_hit_rate
        return found if is_lucky and found >= minimum else 0

    def commit(self, keys: list[bytes], at: float) -> None:
        self.extend(dict.fromkeys(keys, self._core.implicit_ttl_seconds), at)
