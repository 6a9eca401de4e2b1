"""Measures nested data before anything is built from it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from itertools import chain
from typing import Any

from pydantic import BaseModel

from warmfront.shared.errors import LimitExceeded
from warmfront.shared.limits import INPUT_DEPTH


def require_small(what: str, value: Any, limit: int) -> None:
    """Refuses data that nests too deeply, or whose JSON is sure to be longer than `limit`."""
    # A container may be held many times over, so each is walked once.
    measured: dict[int, tuple[int, int]] = {}

    def measure(part: Any, depth: int) -> tuple[int, int]:
        """Its least length as JSON, and its levels."""
        if id(part) not in measured and depth < INPUT_DEPTH:
            size = levels = 0
            for member in _members(part):
                if isinstance(member, str | bytes):
                    size += len(member) + 3
                elif member is None or isinstance(member, int | float) or not _members(member):
                    size += 2
                else:
                    inner_size, inner_levels = measure(member, depth + 1)
                    size, levels = size + inner_size, max(levels, inner_levels)
                if size > limit:
                    raise LimitExceeded(f"Too many bytes in {what}: the limit is {limit:,}.")
            measured[id(part)] = size, levels + 1
        if id(part) not in measured or depth + measured[id(part)][1] > INPUT_DEPTH:
            raise LimitExceeded(f"{what} nest more than {INPUT_DEPTH} levels deep.")
        return measured[id(part)]

    measure(value, 0)


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return chain(value, value.values())
    if isinstance(value, BaseModel):
        return vars(value).values()
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in fields(value)]
    return value if isinstance(value, Collection) and not hasattr(value, "shape") else ()
