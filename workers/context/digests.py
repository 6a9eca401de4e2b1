"""Short stand-ins for long content: previews, placeholders and lists of names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from warmfront.shared.messages import Block, Text
from warmfront.shared.text import shorten
from warmfront.workers.context.entries import Entry

HEAD_CHARS = 1_500
TAIL_CHARS = 500
NAMES_CHARS = 1_200
OPENING_CHARS = 120
# Paths, dotted and snake_case names, camelCase, and ids that mix letters with digits.
_TOKEN = re.compile(r"[A-Za-z_][\w./-]{4,198}\w")
_IS_NAME = re.compile(r"[_/\d]|\w\.\w|[a-z][A-Z]")


def names_in(text: str) -> Counter[str]:
    counts = Counter(_TOKEN.findall(text))
    return Counter({name: count for name, count in counts.items() if _IS_NAME.search(name)})


def listed(names: Iterable[str], chars: int) -> str:
    """As many of the names as fit."""
    kept: list[str] = []
    for name in names:
        chars -= len(name) + 1
        if chars < 0:
            break
        kept.append(name)
    return " ".join(kept)


def preview(text: str, ref: int, limit: int) -> str:
    """The start and the end of a text, and the names that occur between them."""
    scale = min(1.0, limit / 4_000)
    head, tail = text[: int(HEAD_CHARS * scale)], text[-int(TAIL_CHARS * scale) :]
    between = text[len(head) : -len(tail)]
    counted = names_in(between[:200_000]).most_common()
    names = listed((n for n, _ in counted if n not in head), int(NAMES_CHARS * scale))
    gap = f"[{len(between):,} characters left out. recall(ref={ref}, offset={len(head)}) reads on"
    return f"{head}\n{gap}{f'. Names in them: {names}' if names else ''}]\n{tail}"


def placeholder(result: Entry, why: str) -> tuple[Block, ...]:
    """It depends on nothing but the result, so its bytes never drift."""

    def build(result: Entry) -> tuple[Block, ...]:
        opening = shorten(" ".join(result.text[: OPENING_CHARS * 2].split()), OPENING_CHARS)
        return (Text(f"[{why}; recall(ref={result.id})] {opening}".strip()),)

    return result.memo(why, build)
