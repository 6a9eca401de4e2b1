"""The text in a tool call's arguments, and what an edit replaces, by the names in common use."""

from collections.abc import Iterator
from typing import Any

_OLD_TEXT = frozenset({"old_string", "old_str", "old_text", "oldText", "oldString"})


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings_in(part)
    else:
        yield str(value)


def replaced_texts(arguments: Any) -> Iterator[str]:
    """The passages that the call expects to find in a file."""
    if isinstance(arguments, list):
        for part in arguments:
            yield from replaced_texts(part)
    elif isinstance(arguments, dict):
        for name, value in arguments.items():
            is_old = name in _OLD_TEXT and isinstance(value, str)
            yield from [value] if is_old else replaced_texts(value)
