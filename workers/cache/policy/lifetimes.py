"""How long to keep a cache, and by what means, by expected cost."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from warmfront.shared.catalogue.models import Model, Prices
from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.records.agent_stats import PrefixUse, Wait

SPARE_SECONDS = 30
GAPS_TO_LEARN_FROM = 3
UNREAD_WRITES = 3
PROBE_EVERY_CALLS = 10
PRIOR_WAITS = 2.0
"""How many observed waits the assumption below is worth."""
# Until an agent has a record: of those who are silent for five minutes, so many still are after...
_STILL_AWAY = ((300.0, 1.0), (900.0, 0.72), (3_600.0, 0.55), (21_600.0, 0.5))


class Stakes(NamedTuple):
    ping_usd: float
    lapse_usd: float
    """What the next call costs extra if the cache has lapsed by then."""


def ping_interval(lifetime: float) -> float:
    return max(lifetime - SPARE_SECONDS, lifetime / 2)


def worth_pinging(
    stakes: Stakes, pings: int, lifetime: float, lapses_after: float, waits: Sequence[Wait] | None
) -> bool:
    """`lapses_after` counts from the start of the wait. No `waits` means that it surely ends."""
    affordable = min(200, math.floor(stakes.lapse_usd / max(stakes.ping_usd, 1e-12)) - pings)
    if waits is None:
        return affordable > 0
    # One ping pays if any unbroken run of them, from now, is expected to.
    still_away, gain, interval = 1.0, 0.0, ping_interval(lifetime)
    for number in range(affordable):
        start = lapses_after + number * interval
        chance = return_chance(waits, start, start + interval)
        gain += still_away * (chance * stakes.lapse_usd - stakes.ping_usd)
        if gain > 0:
            return True
        still_away *= 1 - chance
    return False


def return_chance(waits: Sequence[Wait], start: float, end: float) -> float:
    """That a person who is still away at `start` is back by `end`."""
    returned = sum(wait.ended and start < wait.seconds <= end for wait in waits)
    stayed_away = sum(wait.seconds > end for wait in waits)
    assumed_away = PRIOR_WAITS * _assumed_away(start)
    assumed_back = assumed_away - PRIOR_WAITS * _assumed_away(end)
    return (returned + assumed_back) / (returned + stayed_away + assumed_away)


def _assumed_away(seconds: float) -> float:
    for (start, above), (end, below) in pairwise(_STILL_AWAY):
        if seconds <= end:
            return above - (above - below) * max(0.0, seconds - start) / (end - start)
    return _STILL_AWAY[-1][1]


def cost_per_token(use: PrefixUse, rates: Prices, ttl: Ttl) -> float:
    """Of a prefix that is marked on every call, given the gaps between its uses."""
    hits = use.within_5m + (use.within_1h if ttl == "1h" else 0)
    return (hits * rates.cache_read + (use.gaps - hits) * rates.write(ttl)) / max(use.gaps, 1)


def shared_ttl(use: PrefixUse, rates: Prices) -> Ttl:
    learned = use.within_1h >= GAPS_TO_LEARN_FROM - 1
    cheaper = cost_per_token(use, rates, "1h") < cost_per_token(use, rates, "5m")
    return "1h" if learned and cheaper else "5m"


def own_ttl(
    waits: Sequence[Wait], model: Model, tokens: int, tokens_per_turn: int, *, can_ping: bool
) -> Ttl:
    """For a conversation with a person: the premium on each write, against pings and lapses."""
    rates, short, long = model.rates(tokens), model.lifetime("5m"), model.lifetime("1h")
    settled = [wait for wait in waits if wait.ended or wait.seconds > long]
    bridged = [wait.seconds for wait in settled if wait.ended and short < wait.seconds <= long]
    if len(bridged) < GAPS_TO_LEARN_FROM:
        return "5m"
    lapse = rates.cache_write_5m - rates.cache_read

    def short_way(gap: float) -> float:
        pings = math.ceil((gap - short) / ping_interval(short))
        return min(lapse, pings * rates.cache_read) if can_ping else lapse

    fresh_starts = sum(wait.seconds > long for wait in settled) + 1
    written = tokens_per_turn * len(settled) + tokens * fresh_starts
    premium = written * (rates.cache_write_1h - rates.cache_write_5m)
    return "1h" if premium < (tokens + tokens_per_turn) * sum(map(short_way, bridged)) else "5m"


def prefix_goes_unread(use: PrefixUse, model: Model, now: float) -> bool:
    """Whether this agent's first calls keep writing what nothing reads."""
    just_used = use.last_used is not None and now - use.last_used < model.lifetime("5m")
    return use.unread_writes >= UNREAD_WRITES and not just_used


def session_goes_unread(unread_writes: int) -> bool:
    """Whether a session's writes are not being read. Now and then two calls try again."""
    excess = unread_writes - UNREAD_WRITES
    return excess >= 0 and excess % PROBE_EVERY_CALLS < PROBE_EVERY_CALLS - 2
