"""Content as Warmfront stores it, in no provider's format. Part of the stored format."""

from __future__ import annotations

import re
from typing import Any

import msgspec
from msgspec import Struct

from warmfront.shared.definitions.attachments import PDF, Attachment
from warmfront.shared.text import digest, estimate_tokens, well_formed

IMAGE_TOKENS = 1_600
PDF_PAGE_TOKENS = 2_500
PDF_BYTES_PER_PAGE = 50_000
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")


class _Block(Struct, frozen=True, omit_defaults=True):
    pass


class Text(_Block, frozen=True, tag="text"):
    text: str


class Thinking(_Block, frozen=True, tag="thinking"):
    text: str
    signature: str = ""
    redacted: bool = False
    """If so, `signature` holds the encrypted data."""


class ToolCall(_Block, frozen=True, tag="call"):
    id: str
    name: str
    input: dict[str, Any]


class Media(_Block, frozen=True, tag="media"):
    """An image or PDF, whose bytes are stored once under `ref`."""

    ref: str
    media_type: str
    tokens: int
    name: str = ""
    size: int = 0
    """In bytes. Format 1 stored neither this nor `pixels`."""
    pixels: int = 0
    """The longer side of an image."""


class ToolReference(_Block, frozen=True, tag="tool"):
    """Makes a deferred tool callable."""

    name: str


Block = Text | Thinking | ToolCall | Media | ToolReference


class ToolDef(Struct, frozen=True, omit_defaults=True):
    """A tool as the model is shown it."""

    name: str
    description: str
    input_schema: dict[str, Any]
    deferred: bool = False
    guide: str = ""
    """What a shortened definition leaves out. It is shown with the tool's first result."""

    @property
    def text(self) -> str:
        shown = {"name": self.name, "description": self.description, "input": self.input_schema}
        return msgspec.json.encode(shown).decode()

    @property
    def tokens(self) -> int:
        return estimate_tokens(self.text)


class Prefix(Struct, frozen=True, omit_defaults=True):
    """The start of a prompt, which sessions share."""

    tools: tuple[ToolDef, ...] = ()
    system: tuple[str, ...] = ()


def media_for(attachment: Attachment) -> Media:
    tokens = IMAGE_TOKENS
    if attachment.media_type == PDF:
        # Compressed files hide their page objects, so size stands in for the count.
        pages = len(_PDF_PAGE.findall(attachment.data))
        tokens = PDF_PAGE_TOKENS * (pages or 1 + len(attachment.data) // PDF_BYTES_PER_PAGE)
    name = well_formed(attachment.name)
    data = attachment.data
    return Media(digest(data), attachment.media_type, tokens, name, len(data), attachment.pixels)


def block_text(block: Block) -> str:
    """A block as plain text, for summaries, recall and sizing."""
    match block:
        case Text() | Thinking():
            return block.text
        case ToolCall():
            return f"{block.name}({msgspec.json.encode(block.input).decode()})"
        case Media():
            return f"[{block.name or 'attachment'}: {block.media_type}]"
        case ToolReference():
            return f"[tool loaded: {block.name}]"


def text_of(blocks: tuple[Block, ...]) -> str:
    """What the blocks say, without thinking, calls or attachments."""
    return "\n".join(block.text for block in blocks if isinstance(block, Text))
