"""What the model is shown of an agent's tools when a session starts."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from warmfront.shared import limits
from warmfront.shared.definitions.policies import Tier, ToolPolicy
from warmfront.shared.definitions.tools import Tool, Trust, trusted
from warmfront.shared.records.messages import ToolDef
from warmfront.workers.tools.discovery.deferral import by_rule, choose_favourites, core_set
from warmfront.workers.tools.discovery.directory import directory
from warmfront.workers.tools.discovery.lean import as_written, lean_definitions

__all__ = ["Presentation", "choose_favourites", "present"]

TIER_TOKENS: dict[Tier, int] = {"small": 2_500, "medium": 4_000, "large": 6_000}
TIER_TOOLS: dict[Tier, int] = {"small": 15, "medium": 40, "large": limits.TOOLS}


@dataclass(frozen=True)
class Presentation:
    tools: tuple[ToolDef, ...]
    """Every tool, by name."""
    index: str
    """For the system prompt. Empty when there is nothing that the sender may discover."""


def present(
    tools: Sequence[Tool],
    policy: ToolPolicy,
    *,
    tier: Tier,
    channel: str | None,
    trust: Trust,
    favourites: Collection[str],
) -> Presentation:
    """The same tools give the same bytes in any order, so that sessions share a prefix."""
    tools = sorted(tools, key=lambda tool: tool.name)
    rules = {tool.name: by_rule(tool, policy, channel, trust) for tool in tools}
    eligible = [tool for tool in tools if rules[tool.name] is not False]
    loaded = {tool.name: as_written(tool) for tool in eligible}

    allowance = _allowance(policy, tier)
    large = sum(definition.tokens for definition in loaded.values()) > allowance
    if policy.lean is True or (policy.lean == "auto" and large):
        loaded = lean_definitions(eligible, mode=policy.lean, tier=tier)

    if large and policy.defer_above_tokens is not None:
        tokens = {name: definition.tokens for name, definition in loaded.items()}
        pinned = {name for name in loaded if rules[name]}
        chosen = pinned | core_set(
            [tool for tool in eligible if tool.name not in pinned],
            tokens,
            favourites,
            max_tokens=allowance - sum(tokens[name] for name in pinned),
            max_tools=TIER_TOOLS[tier] - len(pinned),
        )
        loaded = {name: loaded[name] for name in chosen}

    return Presentation(
        tuple(loaded.get(tool.name) or as_written(tool, deferred=True) for tool in tools),
        directory([t for t in tools if t.name not in loaded and trusted(trust, t.trust)]),
    )


def _allowance(policy: ToolPolicy, tier: Tier) -> int:
    """The size above which a set is large, which is also the most that is loaded of one."""
    if policy.defer_above_tokens is None:
        return TIER_TOKENS[tier]
    if tier == "large":
        return policy.defer_above_tokens
    return min(policy.defer_above_tokens, TIER_TOKENS[tier])
