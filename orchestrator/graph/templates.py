"""`{{name.field}}` placeholders. They are filled in one pass, so a value is never a template."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from typing import Any

from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.text import well_formed

ITEM_NAMES = ("item", "index")
GAP = object()
"""In a map over a map, the place of an item that failed in the first."""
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
        if isinstance(value, dict) and field in value:
            value = value[field]
        elif isinstance(value, list) and field.isdecimal() and int(field) < len(value):
            value = value[int(field)]
        else:
            hint = did_you_mean(field, value) if isinstance(value, dict) else ""
            raise InvalidRequest(f"{reached} has no field {field!r}.{hint}")
        reached += f".{field}"
    return value


def item_text(path: str, index: int, item: Any) -> str:
    return as_text(follow(index if root_of(path) == "index" else item, path))


def as_text(value: Any) -> str:
    return well_formed(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
