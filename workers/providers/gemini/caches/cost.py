"""Whether an explicit cache is expected to beat implicit caching, and which one.

Costs are per call, and leave out what every option pays: the whole prompt at the read price.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from warmfront.shared.catalogue.models import IMPLICIT_HIT_RATE, MILLION, Model, ServiceTier
from warmfront.workers.cache.policy.breakpoints import Place

LIFETIME_SECONDS = 300.0
IMPLICIT_BLOCK_TOKENS = 4_096
"""Implicit hits have been seen to come in whole blocks of about this size."""
ASSUMED_LOOKUPS = 20
CLEAR_GAIN = 0.9


class Forecast(NamedTuple):
    """The calls that could read a cache, this one included."""

    calls: float
    seconds_apart: float = 0.0
    growth_tokens: float = 0.0
    """What each call adds to the prompt of the one before. 0 if they are of different sessions."""
    idle_seconds: float = 0.0
    """How long the cache stays after the last of them."""


class Option(NamedTuple):
    place: Place
    tokens: int
    exists: bool
    forecast: Forecast


@dataclass(frozen=True)
class Outlook:
    model: Model
    prompt_tokens: int
    warm_tokens: int
    """How much of the prompt was sent lately with no explicit cache."""
    hit_rate: float
    tier: ServiceTier = "standard"
    """Flex lowers the price of a miss, and not that of making a cache."""

    def choose(self, options: Iterable[Option], *, always: bool) -> Option | None:
        best = min(options, key=self.explicit_usd, default=None)
        if best is None or always:
            return best
        # A cache that is to be made rests on a forecast, so it has to win clearly.
        margin = 1.0 if best.exists else CLEAR_GAIN
        return best if self.explicit_usd(best) < margin * self.implicit_usd(best) else None

    def explicit_usd(self, option: Option) -> float:
        forecast, outside = option.forecast, self.prompt_tokens - option.tokens
        storage = storage_usd_per_second(self.model, option.tokens)
        usd = outside * self._miss_usd + storage * forecast.seconds_apart
        if option.exists:
            return usd
        calls = self._calls_served(option)
        usd += (calls - 1) / 2 * forecast.growth_tokens * self._miss_usd
        idle = storage * forecast.idle_seconds / forecast.calls
        return usd + idle + self._creation_usd(option) / calls

    def implicit_usd(self, option: Option) -> float:
        """Over the calls that the option would serve."""
        forecast, prompt = option.forecast, self.prompt_tokens
        growth = forecast.growth_tokens
        later = prompt + (0 if option.exists else growth * self._calls_served(option) / 2)
        repeated = later - growth if growth else option.tokens
        now, then = self._missed(prompt, self.warm_tokens), self._missed(later, repeated)
        return (now + (forecast.calls - 1) * then) / forecast.calls * self._miss_usd

    def _missed(self, prompt: float, repeated: float) -> float:
        if repeated < self.model.min_cache_tokens:
            return prompt
        return prompt - self.hit_rate * (repeated - IMPLICIT_BLOCK_TOKENS / 2)

    def _calls_served(self, option: Option) -> float:
        """Until what has been added since makes a new cache cheaper than this one."""
        added_usd = option.forecast.growth_tokens * self._miss_usd
        best = math.sqrt(2 * self._creation_usd(option) / added_usd) if added_usd > 0 else math.inf
        return max(1.0, min(best, option.forecast.calls))

    def _creation_usd(self, option: Option) -> float:
        return option.tokens * self.model.rates(option.tokens).input / MILLION

    @property
    def _miss_usd(self) -> float:
        rates = self.model.at(self.tier).rates(self.prompt_tokens)
        return (rates.input - rates.cache_read) / MILLION


def storage_usd_per_second(model: Model, tokens: int) -> float:
    return tokens * (model.storage_usd_per_hour or 0) / MILLION / 3600


def hit_rate(hits: int, chances: int) -> float:
    """Of implicit lookups that could have hit. Observation soon outweighs the assumption."""
    return (hits + IMPLICIT_HIT_RATE * ASSUMED_LOOKUPS) / (chances + ASSUMED_LOOKUPS)
