"""Upper bounds on a prompt's tokens, which hold for any tokenizer."""

from __future__ import annotations

from warmfront.shared.definitions.attachments import PDF
from warmfront.shared.records.messages import (
    Block,
    Media,
    Native,
    block_text,
)
from warmfront.workers.context.entries import (
    Entry,
)

FRAMING_TOKENS = 48
"""The most that a provider adds around one block or definition."""
PROVIDER_PROMPT_TOKENS = 1_000
"""The most that it adds to a request with tools."""
UNBOUNDED_TOKENS = 10**9
"""Nothing that we can see of a PDF bounds its tokens."""


def text_ceiling(text: str) -> int:
    return FRAMING_TOKENS + (len(text) if text.isascii() else len(text.encode()))


def entry_ceiling(entry: Entry) -> int:
    return entry.memo("ceiling", _entry_ceiling)


def _entry_ceiling(entry: Entry) -> int:
    return FRAMING_TOKENS + 4 * entry.extra_tokens + sum(map(block_ceiling, entry.blocks))


def block_ceiling(block: Block) -> int:
    if isinstance(block, Media):
        return UNBOUNDED_TOKENS if block.media_type == PDF else 4 * block.tokens
    if isinstance(block, Native):
        return UNBOUNDED_TOKENS if PDF in block.json else text_ceiling(block.json)
    return text_ceiling(block_text(block))
