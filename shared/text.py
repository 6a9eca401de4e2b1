"""Sizing, hashing and cleaning of the text that passes through."""

import hashlib
import json
import re
from typing import Any

from warmfront.shared.errors import InvalidRequest
from warmfront.shared.limits import NAME_CHARS

CHARS_PER_TOKEN = 4
RESERVED_TAGS = ("message_info", "your_notes", "earlier_message", "tool_guide")
"""These say who is speaking, so only Warmfront may open them."""


def estimate_tokens(text: str) -> int:
    return -(-len(text) // CHARS_PER_TOKEN)


def digest(*parts: str | bytes) -> str:
    """SHA-256 of the parts, which cannot run into one another."""
    state = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        state.update(len(data).to_bytes(8))
        state.update(data)
    return state.hexdigest()


def well_formed(text: str) -> str:
    """The text with each lone surrogate, which no encoder accepts, replaced by U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def well_formed_data(value: Any) -> Any:
    """`well_formed`, for every string in nested containers."""
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, dict):
        return {
            well_formed(key) if isinstance(key, str) else key: well_formed_data(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [well_formed_data(item) for item in value]
    return value


def checked_name(name: str, what: str = "A name") -> str:
    if not (isinstance(name, str) and 0 < len(name) <= NAME_CHARS and name.isprintable()):
        shown = ascii(name)[:60]
        raise InvalidRequest(f"{what} must be 1 to {NAME_CHARS} printable characters: {shown}")
    return name


def shorten(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[: chars - 1] + "…"


def tagged(tag: str, text: str, name: str | None = None) -> str:
    """The text between tags that it can neither close nor open again."""
    label = json.dumps(name, ensure_ascii=False).replace("<", "\\u003c")
    return f"<{tag}{f' name={label}' if name else ''}>\n{inert(text, tag)}\n</{tag}>"


def inert(text: str, *tags: str) -> str:
    """The text with a backslash in all that would pass for these tags, or for a reserved one."""
    names = "|".join((*RESERVED_TAGS, *tags))
    return re.sub(rf"<(?=\s*+/?\s*+(?:{names})(?![\w-]))", r"<\\", text, flags=re.IGNORECASE)
