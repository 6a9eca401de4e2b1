"""A much-used prefix that falls a little short of the cacheable minimum is padded up to it."""

from __future__ import annotations

import math
from collections.abc import Callable

from warmfront.shared.catalogue.models import Model
from warmfront.shared.records.agent_stats import PrefixUse
from warmfront.shared.records.messages import Prefix
from warmfront.workers.cache.policy.lifetimes import GAPS_TO_LEARN_FROM, cost_per_token
from warmfront.workers.context.omissions import PADDING

LEAST_SHARE = 0.5
MARGIN_TOKENS = 24
CLEAR_GAIN = 0.8


def falls_a_little_short(tokens: int, model: Model) -> bool:
    return model.markers > 0 and LEAST_SHARE <= tokens / max(model.min_cache_tokens, 1) < 1.1


def padding_pays(tokens: int, model: Model, use: PrefixUse) -> bool:
    rates = model.rates(tokens)
    padded = model.min_cache_tokens * min(cost_per_token(use, rates, ttl) for ttl in ("5m", "1h"))
    return use.gaps >= GAPS_TO_LEARN_FROM and padded < tokens * rates.input * CLEAR_GAIN


def padded(prefix: Prefix, words: int) -> Prefix:
    filler = f"{PADDING}Filler for the cache; it means nothing.{' pad' * words}</padding>"
    return Prefix(prefix.tools, (*prefix.system, filler)) if words else prefix


def words_needed(prefix: Prefix, model: Model, count: Callable[[Prefix], int]) -> int:
    """By the provider's own count, since a prefix that is one token short is not cached."""
    bare = count(prefix)
    missing = model.min_cache_tokens + MARGIN_TOKENS - bare
    if missing <= 0:
        return 0
    return (
        math.ceil(missing * missing / max(1, count(padded(prefix, missing)) - bare)) + MARGIN_TOKENS
    )
