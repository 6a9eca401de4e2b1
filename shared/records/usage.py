"""Token counts and what they cost."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, structs

CallKind = Literal["step", "summary", "ping", "cache"]
"""`cache` is the creation and storage of a Gemini explicit cache."""
MECHANISMS = ("editing", "caching", "deferral", "tier", "model")


class Tokens(Struct, frozen=True, omit_defaults=True):
    """One call's counts. A cache counter is `None` when the provider did not report it."""

    uncached: int = 0
    cache_read: int | None = None
    cache_write_5m: int | None = None
    cache_write_1h: int | None = None
    output: int = 0
    searches: int | None = None
    """Web searches by the provider, each of which has a fee."""
    sandbox_seconds: int | None = None
    """For which the provider's sandbox is billed."""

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
    usd_saved_editing: float = 0.0
    usd_saved_caching: float = 0.0
    usd_saved_deferral: float = 0.0
    usd_saved_tier: float = 0.0
    usd_saved_model: float = 0.0
    """These five are `savings`."""
    usd_not_sent: float = 0.0
    """What a plain loop with no cache would have paid beyond `usd_without_cache`."""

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
    def savings(self) -> dict[str, float]:
        """Against a plain cached loop, net of what each mechanism cost. Only `tier` is exact."""
        return {name: getattr(self, f"usd_saved_{name}") for name in MECHANISMS}

    @property
    def usd_plain_cached(self) -> float:
        """An estimate of the same work on a plain cached loop."""
        return self.usd + sum(self.savings.values())

    @property
    def usd_plain_uncached(self) -> float:
        """An estimate of the same work on a plain loop with no cache."""
        return self.usd_without_cache + self.usd_not_sent

    @property
    def usd_saved(self) -> float:
        return self.usd_plain_uncached - self.usd

    def as_overhead(self, kind: str) -> Usage:
        """A plain loop makes no summary, ping or cache, so each counts against its mechanism."""
        if kind == "summary":
            return structs.replace(
                self, usd_saved_editing=-self.usd, usd_not_sent=-self.usd_without_cache
            )
        return self if kind == "step" else structs.replace(self, usd_saved_caching=-self.usd)
