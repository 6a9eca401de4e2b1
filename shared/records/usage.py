"""Token counts and what they cost."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, structs

CallKind = Literal["step", "summary", "ping", "cache"]
"""`cache` is the creation and storage of a Gemini explicit cache."""


class Tokens(Struct, frozen=True, omit_defaults=True):
    """One call's counts. A cache counter is `None` when the provider did not report it."""

    uncached: int = 0
    cache_read: int | None = None
    cache_write_5m: int | None = None
    cache_write_1h: int | None = None
    output: int = 0
    searches: int | None = None
    """Web searches by the provider, each of which has a fee."""

    @property
    def read(self) -> int:
        return self.cache_read or 0

    @property
    def written(self) -> int:
        return (self.cache_write_5m or 0) + (self.cache_write_1h or 0)

    @property
    def prompt(self) -> int:
        return self.uncached + self.read + self.written

    def reported(self) -> dict[str, int]:
        counts = {name: n for name, n in structs.asdict(self).items() if n is not None}
        return {"total": self.prompt, **counts}


class Usage(Struct, frozen=True):
    """The sum over any number of calls."""

    calls: int = 0
    uncached: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    output: int = 0
    cold_write: int = 0
    """Tokens written by calls that began a session or came after its cache had lapsed."""
    usd: float = 0.0
    usd_without_cache: float = 0.0
    """What the same prompts would have cost with no caching and no pings."""
    usd_estimated: float = 0.0
    """The part of `usd` that is an upper bound, because the call was cut off."""
    searches: int = 0
    usd_fees: float = 0.0
    """The part of `usd` that is fees for server tools, and not for tokens."""

    def __add__(self, other: Usage) -> Usage:
        pairs = zip(structs.astuple(self), structs.astuple(other), strict=True)
        return Usage(*(mine + theirs for mine, theirs in pairs))

    @property
    def cache_write(self) -> int:
        return self.cache_write_5m + self.cache_write_1h

    @property
    def prompt(self) -> int:
        return self.uncached + self.cache_read + self.cache_write

    @property
    def cached_share(self) -> float:
        return self.cache_read / self.prompt if self.prompt else 0.0

    @property
    def reads_per_write(self) -> float | None:
        return self.cache_read / self.cache_write if self.cache_write else None

    @property
    def cold_write_share(self) -> float | None:
        return self.cold_write / self.cache_write if self.cache_write else None

    @property
    def usd_saved(self) -> float:
        return self.usd_without_cache - self.usd
