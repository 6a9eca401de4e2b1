"""Which tools a session starts with. The rest have to be discovered."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from warmfront.shared.definitions.policies import ToolPolicy
from warmfront.shared.definitions.tools import Tool, Trust, trusted

# Costs are in tokens read from the cache, for a typical tool in a typical session.
_WRITE, _OUTPUT = 25, 100
_DEFINITION, _PROMPT, _SHARED_PREFIX, _SEARCH_CALL = 200, 5_000, 4_000, 50
_CALLS, _COLD_SHARE = 12, 0.1

CARRY_COST = _DEFINITION * (_CALLS + _COLD_SHARE * _WRITE)
"""A loaded definition is read by each call, and written when the shared prefix has lapsed."""
DISCOVERY_COST = (
    _PROMPT + _SEARCH_CALL * _OUTPUT + (_DEFINITION + _SEARCH_CALL) * (_WRITE + _CALLS / 2)
)
"""One more model call, then the definition is written, and read for the rest of the session."""
CHANGE_COST = _SHARED_PREFIX * (_WRITE - 1)
BREAK_EVEN_SHARE = CARRY_COST / DISCOVERY_COST


def choose_favourites(
    sessions: int, used_in: Mapping[str, int], current: frozenset[str]
) -> frozenset[str]:
    """The tools to load from the start, given how many of the recent sessions called each.

    The set stays as it is until keeping it has cost more than a new shared prefix would.
    """
    if sessions <= 0:
        return current
    break_even = sessions * BREAK_EVEN_SHARE
    best = frozenset(name for name, uses in used_in.items() if uses > break_even)
    # A count within one standard deviation of break-even is no reason to change.
    noise = math.sqrt(break_even * (1 - BREAK_EVEN_SHARE))
    lost_discoveries = math.fsum(
        max(0.0, abs(used_in.get(name, 0) - break_even) - noise) for name in best ^ current
    )
    return best if lost_discoveries * DISCOVERY_COST > CHANGE_COST else current


def by_rule(tool: Tool, policy: ToolPolicy, channel: str | None, trust: Trust) -> bool | None:
    """Whether the tool must be loaded or must not. `None` leaves it to size and use."""
    if not trusted(trust, tool.trust):
        return False
    always, never = _match(tool.name, policy.always_load), _match(tool.name, policy.never_load)
    if always or never:
        return always > never
    return False if tool.channels and channel not in tool.channels else None


def core_set(
    tools: Sequence[Tool],
    tokens: Mapping[str, int],
    favourites: Collection[str],
    *,
    max_tokens: int,
    max_tools: int,
) -> set[str]:
    """The favourites that fit. Until there are any, the agent's own tools, if all of them fit."""
    wanted = [tool.name for tool in tools if tool.name in favourites]
    if not wanted:
        own = {tool.name for tool in tools if tool.source is None}
        fits = len(own) <= max_tools and sum(tokens[name] for name in own) <= max_tokens
        return own if fits else set()
    chosen: set[str] = set()
    # The smallest first, since each spares a model call for the fewest tokens.
    for name in sorted(wanted, key=lambda name: (tokens[name], name)):
        max_tokens -= tokens[name]
        if max_tokens < 0 or len(chosen) >= max_tools:
            break
        chosen.add(name)
    return chosen


def _match(name: str, patterns: Sequence[str]) -> int:
    """An exact name outranks a pattern."""
    return 2 if name in patterns else int(any(fnmatchcase(name, p) for p in patterns))
