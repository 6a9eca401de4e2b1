"""Names for the prefixes that a request shares with other sessions."""

from __future__ import annotations

from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.records.messages import Block, Media, block_text
from warmfront.shared.text import digest
from warmfront.workers.context.entries import Entry, block_tokens
from warmfront.workers.context.view import View

NEAR_MINIMUM = 0.9


def shared_prefixes(view: View, agent: Agent, model: Model) -> list[str]:
    """Those long enough to cache, each extending the one before."""
    least = model.min_cache_tokens * NEAR_MINIMUM
    settings: list[object] = [agent.thinking, agent.effort, *agent.server_tools]
    settings += ["citations"] * agent.settings.citations
    head = digest(model.name, view.head.ref, *map(str, settings))
    found = [head] if view.head.tokens >= least else []
    first = view.entries[0]
    for tokens, shared in first.memo("shared_parts", _shared_parts):
        if view.fixed_tokens + tokens >= least:
            found.append(digest(head, *view.system, shared))
    return found


def usage_key(model: Model, base: str) -> str:
    """What the uses of a prefix are counted under, padded or not."""
    return digest(model.name, base)


def _shared_parts(message: Entry) -> list[tuple[int, str]]:
    parts = (message.blocks[:cut] for cut in message.cuts)
    return [(sum(map(block_tokens, part)), digest(*map(_identity, part))) for part in parts]


def _identity(block: Block) -> str:
    return block.ref if isinstance(block, Media) else block_text(block)
