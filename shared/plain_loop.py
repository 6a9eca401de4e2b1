"""The baseline of every saving: a plain loop around the provider's SDK.

It sends the whole history and every tool, at list prices. It marks the end of its system prompt and
of any message that another call may follow. It never pings, edits or waits for another call.
"""

from __future__ import annotations

import math

from warmfront.shared.catalogue.models import IMPLICIT_HIT_RATE, Model
from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.records.usage import Tokens


def cached_usd(
    model: Model, prompt: float, warm: float, output: int, ttl: Ttl = "5m", marked: float = math.inf
) -> float:
    """One call. Of its `prompt` tokens, the first `warm` were sent within the cache's lifetime,
    and the first `marked` are worth caching."""
    prompt = min(round(prompt), model.window)
    read = min(round(warm), prompt) if warm >= model.min_cache_tokens else 0
    if not model.markers:
        read = round(read * IMPLICIT_HIT_RATE)
    marked = round(min(prompt, marked))
    written = max(0, marked - read) if model.markers and marked >= model.min_cache_tokens else 0
    short, long = (0, written) if ttl == "1h" else (written, 0)
    return model.usd(Tokens(prompt - read - written, read, short, long, output))


def uncached_usd(model: Model, prompt: float, output: int) -> float:
    return model.usd(Tokens(uncached=min(round(prompt), model.window), output=output))
