"""The notes that take the place of content, and the check that a model does not imitate one."""

from __future__ import annotations

import re
from typing import Any

from warmfront.shared.records.messages import Block, Media, Text
from warmfront.shared.text import inert, shorten
from warmfront.workers.context.entries import Entry

OPENING_CHARS = 120
KEPT_INPUT_CHARS = 200
OUT_OF_VIEW = "Attachment out of view"
_MARKER = re.compile(
    r"\[(?:[^\[\]\n]{0,200}?\brecall\(ref=\d"
    r"|[\d,]{1,20} (?:more characters were sent|characters left out)"
    r"|Partial: this is only some of \d)"
)


def placeholder(result: Entry, why: str) -> tuple[Block, ...]:
    """It depends on nothing but the result, so its bytes never drift."""

    def build(result: Entry) -> tuple[Block, ...]:
        text = result.whole[: OPENING_CHARS * 2]
        opening = shorten(" ".join(text.split()), OPENING_CHARS)
        return (Text(f"[{why}; recall(ref={result.id})] {opening}".strip()),)

    return result.memo(why, build)


def attachment_note(entry: Entry, why: str = OUT_OF_VIEW) -> Text:
    names = ", ".join(b.name or b.media_type for b in entry.blocks if isinstance(b, Media))
    return Text(f"[{why} ({inert(shorten(names, OPENING_CHARS))}); recall(ref={entry.id})]")


def without_media(entry: Entry, why: str = OUT_OF_VIEW) -> tuple[Block, ...]:
    def build(entry: Entry) -> tuple[Block, ...]:
        others = (block for block in entry.blocks if not isinstance(block, Media))
        return (attachment_note(entry, why), *others)

    return entry.memo(why, build)


def shortened_input(text: str, ref: int) -> str:
    left_out = len(text) - KEPT_INPUT_CHARS
    note = f"[{left_out:,} more characters were sent, now out of view; recall(ref={ref})]"
    return f"{text[:KEPT_INPUT_CHARS]}\n{note}"


def holds_marker(value: Any) -> bool:
    """Whether a tool's arguments have one of our notes where real text belongs."""
    if isinstance(value, dict | list):
        return any(map(holds_marker, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and _MARKER.search(value) is not None
