"""Prompt caching: at breakpoints from GPT-5.6 on, and on any repeated prefix elsewhere."""

from dataclasses import dataclass, field

from warmfront.simulator.openai.prompt import Block
from warmfront.simulator.serving.expiries import Expiries

TTL_SECONDS = {"30m": 1_800, "12h": 43_200}
FOUND_AMONG, WRITTEN_AMONG = 80, 4
"""Of a request's latest breakpoints."""


@dataclass(frozen=True)
class Lookup:
    """What one call reads and writes, in tokens, and how long it leaves each entry alive."""

    at: float
    read: int = 0
    write_short: int = 0
    write_long: int = 0
    lifetimes: dict[bytes, float] = field(default_factory=dict)


class PromptCache(Expiries):
    """A call looks it up on arrival, and changes it when its response begins."""

    def at_breakpoints(self, blocks: list[Block], minimum: int, now: float) -> Lookup:
        """An entry is found only where this request has a breakpoint too."""
        marked = [block for block in blocks if block.ttl and block.end >= minimum]
        hit = self._longest(marked[-FOUND_AMONG:], now)
        read = hit.end if hit else 0
        # One inside what was read is free, so it buys only what a read does: 30 minutes.
        lifetimes: dict[bytes, float] = {
            block.key: TTL_SECONDS[str(block.ttl) if block.end > read else "30m"]
            for block in [*filter(None, [hit]), *marked[-WRITTEN_AMONG:]]
        }
        long = max([read, *(block.end for block in marked[-WRITTEN_AMONG:] if block.ttl == "12h")])
        return Lookup(now, read, (marked[-1].end if marked else 0) - long, long - read, lifetimes)

    def anywhere(self, blocks: list[Block], minimum: int, now: float, seconds: float) -> Lookup:
        """Whole blocks of an earlier prompt, written free."""
        hit = self._longest([block for block in blocks if block.end >= minimum], now)
        return Lookup(now, hit.end if hit else 0, lifetimes={b.key: seconds for b in blocks})

    def commit(self, lookup: Lookup) -> None:
        self.extend(lookup.lifetimes, lookup.at)

    def _longest(self, blocks: list[Block], now: float) -> Block | None:
        return next((block for block in reversed(blocks) if self.is_live(block.key, now)), None)
