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
    extra: str = ""
    """The provider's other fields, such as its citations, as JSON. They go back to it alone."""
    continues: bool = False
    """Whether it goes on from the text before it, with no line break between."""
    phase: str = ""
    """OpenAI's word on whether it is commentary or the answer. Other providers leave it out."""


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


class Native(_Block, frozen=True, tag="native"):
    """A block of a reply that only its provider understands, and that goes back to it unchanged."""

    json: str
    text: str = ""
    """What other providers, summaries and recall get in its place."""
    opens: str = ""
    closes: str = ""
    """The id of the server tool's call that it makes, or that it answers."""


Block = Text | Thinking | ToolCall | Media | ToolReference | Native


class Citation(Struct, frozen=True, omit_defaults=True):
    """A source that the provider names for a part of an answer."""

    text: str = ""
    """The part of the answer."""
    url: str = ""
    title: str = ""
    """Of the page, or the name of the attachment."""
    quote: str = ""
    """The source's own words, where the provider gives them."""
    pages: tuple[int, int] | None = None
    """The first and last page of a PDF, from 1."""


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
        case Text() | Thinking() | Native():
            return block.text
        case ToolCall():
            return f"{block.name}({msgspec.json.encode(block.input).decode()})"
        case Media():
            return f"[{block.name or 'attachment'}: {block.media_type}]"
        case ToolReference():
            return f"[tool loaded: {block.name}]"


def text_of(blocks: tuple[Block, ...]) -> str:
    """What the blocks say, without thinking, calls or attachments."""
    texts = [block for block in blocks if isinstance(block, Text)]
    return "".join(t.text if t.continues or not n else f"\n{t.text}" for n, t in enumerate(texts))


def is_native(block: Block) -> bool:
    return isinstance(block, Native) or (isinstance(block, Text) and bool(block.extra))


def portable(blocks: tuple[Block, ...]) -> tuple[Block, ...]:
    """A reply's blocks as any provider takes them, apart from its thinking."""
    plain: list[Block] = []
    for block in blocks:
        last = plain[-1] if plain else None
        if isinstance(block, Text) and block.continues and isinstance(last, Text):
            plain[-1] = Text(last.text + block.text)
        elif not isinstance(block, Text | Native):
            plain.append(block)
        elif block.text.strip():
            plain.append(Text(block.text))
    return tuple(plain)
