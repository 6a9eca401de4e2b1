"""What one call is expected to cost in each tier."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from warmfront.shared.catalogue.models import IMPLICIT_HIT_RATE, MILLION, Model, Prices, ServiceTier
from warmfront.shared.definitions.policies import CachePolicy, Ttl

TierName = Literal["live", "batch", "flex"]

ASSUMED_OUTPUT_TOKENS = 500
CAUTIOUS_OUTPUT_TOKENS = 100
"""A batch that pays only if the answers are long waits until a few live calls have shown that."""
CAUTIOUS_HIT_RATE = 0.5
"""Anthropic reports 30% to 98% in batches, and the others report nothing."""
PRIOR_LOOKUPS = 50
STORAGE_HOURS = 0.1
"""For how long an explicit cache is taken to be kept."""


@dataclass(frozen=True)
class Work:
    """One of some calls that are alike. Sizes are in tokens."""

    shared: float
    """The start of the prompt, which other sessions have too."""
    fresh: float
    output: float
    history: float = 0
    """What this session has sent before, after the shared part."""
    readers: int = 1
    rounds: int = 1
    """How many calls the session is expected to make, from this one on."""
    shared_is_warm: bool = False
    history_is_warm: bool = False

    @property
    def prompt(self) -> float:
        return self.shared + self.history + self.fresh


@dataclass(frozen=True)
class Quote:
    """Dollars for one call, in each tier that the model has."""

    usd: dict[TierName, float]
    batch_ttl: Ttl | None = None
    """Of the marker on the shared part in a batch. Unset, its misses would cost too much."""


def batch_hit_rate(hits: float, lookups: float, prior: float = CAUTIOUS_HIT_RATE) -> float:
    return (hits + prior * PRIOR_LOOKUPS) / (lookups + PRIOR_LOOKUPS)


def quote(model: Model, policy: CachePolicy, work: Work, hit_rate: float) -> Quote:
    usd: dict[TierName, float] = {"live": _warm_usd(model, "standard", policy, work)}
    ttl = None
    if model.batch:
        usd["batch"], ttl = batch_usd(model, policy, work, hit_rate)
    if model.flex:
        usd["flex"] = _warm_usd(model, "flex", policy, work)
    return Quote(usd, ttl)


def cacheable(model: Model, policy: CachePolicy, tokens: float) -> float:
    """A provider that caches by itself does so in whole pages."""
    if model.markers:
        return tokens if policy.enabled and tokens >= model.min_cache_tokens else 0
    return tokens - tokens % max(1, model.min_cache_tokens)


def _warm_usd(model: Model, tier: ServiceTier, policy: CachePolicy, work: Work) -> float:
    """A write is spread over the calls that will read it."""
    rates = model.at(tier).rates(work.prompt)
    write = rates.write(_ttl(policy)) if model.markers else rates.input
    read = _blend(rates, 1 if model.markers else IMPLICIT_HIT_RATE, write)
    spread = read + (write - read) / (work.readers * work.rounds)
    cached = cacheable(model, policy, work.shared)
    shared = cached * (read if work.shared_is_warm else min(rates.input, spread))
    shared += (work.shared - cached) * rates.input
    least, storage = model.explicit_cache_min_tokens, model.storage_usd_per_hour
    if least and storage and work.shared >= least and policy.enabled and policy.explicit != "never":
        making = (model.rates(work.shared).input + storage * STORAGE_HOURS) / work.readers
        shared = min(shared, work.shared * (rates.cache_read + making))

    own = _uncached(work) * rates.input
    if cacheable(model, policy, work.prompt) > cached:
        written = work.fresh * work.rounds + work.history * (not work.history_is_warm)
        own = min(own, written / work.rounds * (write - read) + _uncached(work) * read)
        if work.history_is_warm:
            own = min(own, work.history * read + (_uncached(work) - work.history) * rates.input)
    return (shared + own + work.output * rates.output) / MILLION


def batch_usd(
    model: Model, policy: CachePolicy, work: Work, hit_rate: float, *, always_marked: bool = False
) -> tuple[float, Ttl | None]:
    """A session's own history has left the cache by the time that its next batch runs."""
    rates, ttl = model.at("batch").rates(work.prompt), _ttl(policy)
    write = rates.write(ttl) if model.markers else rates.input
    blended = _blend(rates, hit_rate * (work.readers - 1) / work.readers, write)
    cached = cacheable(model, policy, work.shared) if always_marked or blended < rates.input else 0
    usd = cached * blended + (work.shared - cached + _uncached(work)) * rates.input
    return (usd + work.output * rates.output) / MILLION, ttl if cached else None


def _uncached(work: Work) -> float:
    """The session's own tokens in an average call, as it grows over the rounds to come."""
    return work.history + work.fresh * (work.rounds + 1) / 2


def _blend(rates: Prices, hit_rate: float, miss: float) -> float:
    return hit_rate * rates.cache_read + (1 - hit_rate) * miss


def _ttl(policy: CachePolicy) -> Ttl:
    return "1h" if policy.ttl == "1h" else "5m"
