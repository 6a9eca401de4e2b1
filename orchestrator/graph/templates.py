"""`{{name.field}}` placeholders. They are filled in one pass, so a value is never a template."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from warmfront.shared.errors import Failure, InvalidRequest, did_you_mean
from warmfront.shared.records.documents import described
from warmfront.shared.records.messages import Media, block_text
from warmfront.shared.text import well_formed

ITEM_NAMES = ("item", "index")
GAP = object()
"""In a map over a map, the place of an item that failed in the first."""
SKIPPED = object()
"""The place of an item that a condition left out, in this map or the one before."""
LEAD_IN_CHARS = 200
_PLACEHOLDER = re.compile(r"\\(\{\{)|\{\{\s*(\w[\w-]*(?:\.[\w-]+)*)\s*\}\}")
_EXPRESSION = re.compile(r"\{\{\s*+([\w-]++)[^{}\n]{0,60}\}{0,2}")


def paths_in(template: str) -> list[str]:
    return list(dict.fromkeys(match[2] for match in _PLACEHOLDER.finditer(template) if match[2]))


def expression_in(template: str, names: Collection[str]) -> str | None:
    """What begins like a placeholder for one of these names, and is not one."""
    rest = _PLACEHOLDER.sub(" ", template)
    return next((m[0] for m in _EXPRESSION.finditer(rest) if m[1] in names), None)


def root_of(path: str) -> str:
    return path.partition(".")[0]


def fill(template: str, text_for: Callable[[str], str]) -> str:
    r"""`\{{` stands for two plain braces."""
    return _PLACEHOLDER.sub(lambda match: match[1] or text_for(match[2]), template)


def split_before_item(template: str) -> tuple[str, str]:
    """What is the same for every item of a map, and the rest. A short line stays whole."""
    # A line break inside a placeholder is no place to cut.
    masked = _PLACEHOLDER.sub(lambda match: " " * len(match[0]), template)
    for match in _PLACEHOLDER.finditer(template):
        if match[2] and root_of(match[2]) in ITEM_NAMES:
            cut = masked.rfind("\n", 0, match.start()) + 1
            cut = cut if match.start() - cut <= LEAD_IN_CHARS else match.start()
            return template[:cut], template[cut:]
    return "", template


def follow(value: Any, path: str) -> Any:
    """The part of `value`, which is the path's root, that the rest of the path names."""
    reached, *fields = path.split(".")
    for field in fields:
        value = described(value) if isinstance(value, Media) else value
        if isinstance(value, dict) and field in value:
            value = value[field]
        elif isinstance(value, list) and field.isdecimal() and int(field) < len(value):
            value = value[int(field)]
        else:
            hint = did_you_mean(field, value) if isinstance(value, dict) else ""
            raise InvalidRequest(f"{reached} has no field {field!r}.{hint}")
        reached += f".{field}"
    return value


def is_present(item: Any) -> bool:
    """A `Failure` is in the place of an item whose condition failed."""
    return item is not GAP and item is not SKIPPED and not isinstance(item, Failure)


def item_at(path: str, index: int, item: Any) -> Any:
    return follow(index if root_of(path) == "index" else item, path)


class Content(NamedTuple):
    """A value as a model is shown it. The text names each document, and they follow it."""

    text: str
    documents: tuple[Media, ...] = ()


def content_of(value: Any) -> Content:
    documents: list[Media] = []

    def named(media: Media) -> str:
        documents.append(media)
        return block_text(media)

    if isinstance(value, str | Media):
        text = value if isinstance(value, str) else named(value)
    else:
        text = json.dumps(value, ensure_ascii=False, default=named)
    return Content(well_formed(text), tuple(documents))


def as_text(value: Any) -> str:
    return content_of(value).text
