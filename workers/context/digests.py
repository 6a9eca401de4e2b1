"""Short stand-ins for long content: previews, placeholders and lists of names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from warmfront.shared.messages import Block, Media, Text
from warmfront.shared.text import shorten
from warmfront.workers.context.entries import Entry

HEAD_SHARE = 0.3
TAIL_SHARE = 0.1
SCANNED_CHARS = 200_000
OPENING_CHARS = 120
OUT_OF_VIEW = "Attachment out of view"
# Paths, dotted and snake_case names, camelCase, and ids that mix letters with digits.
_TOKEN = re.compile(r"[A-Za-z_/][\w./-]{4,198}\w")
_IS_NAME = re.compile(r"[_/\d]|\w\.\w|[a-z][A-Z]")


def ranked_names(text: str) -> list[str]:
    """The most frequent first."""
    counts = Counter(_TOKEN.findall(text[:SCANNED_CHARS]))
    return [name for name, _ in counts.most_common() if _IS_NAME.search(name)]


def listed(names: Iterable[str], chars: int, shown: str = "") -> str:
    """As many of the names as fit, without those that `shown` or a longer name contains."""
    kept: list[str] = []
    text = ""
    for name in names:
        if name not in text and name not in shown:
            kept = [*(other for other in kept if other not in name), name]
            if len(longer := " ".join(kept)) > chars:
                break
            text = longer
    return text


def preview(text: str, ref: int, chars: int) -> str:
    """About `chars` of a longer text: its start, its end, and the names that occur in between."""
    head, tail = text[: int(chars * HEAD_SHARE)], text[-int(chars * TAIL_SHARE) - 1 :]
    between = text[len(head) : -len(tail)]
    names = listed(ranked_names(between), chars - len(head) - len(tail), head + tail)
    gap = f"[{len(between):,} characters left out. recall(ref={ref}, offset={len(head)}) reads on"
    return f"{head}\n{gap}{f'. Names in them: {names}' if names else ''}]\n{tail}"


def placeholder(result: Entry, why: str) -> tuple[Block, ...]:
    """It depends on nothing but the result, so its bytes never drift."""

    def build(result: Entry) -> tuple[Block, ...]:
        opening = shorten(" ".join(result.text[: OPENING_CHARS * 2].split()), OPENING_CHARS)
        return (Text(f"[{why}; recall(ref={result.id})] {opening}".strip()),)

    return result.memo(why, build)


def attachment_note(entry: Entry, why: str = OUT_OF_VIEW) -> Text:
    return Text(f"[{why}; recall(ref={entry.id})]")


def without_media(entry: Entry, why: str = OUT_OF_VIEW) -> tuple[Block, ...]:
    def build(entry: Entry) -> tuple[Block, ...]:
        others = (block for block in entry.blocks if not isinstance(block, Media))
        return (attachment_note(entry, why), *others)

    return entry.memo(why, build)
