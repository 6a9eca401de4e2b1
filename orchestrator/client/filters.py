"""Checks what a list or a sum is narrowed by."""

from __future__ import annotations

from collections.abc import Mapping

from warmfront.shared.errors import InvalidRequest
from warmfront.shared.text import checked_name

PAST_ANY_LIST = 2**48
"""Redis and SQL refuse a number of over 64 bits."""


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(labels := labels or {}, Mapping):
        raise InvalidRequest('labels is a mapping, such as {"team": "red"}.')
    return {
        checked_name(name, "A label's name"): checked_name(value, "A label's value")
        for name, value in labels.items()
    }


def checked_page(limit: int, offset: int = 0) -> tuple[int, int]:
    if not all(isinstance(number, int) and number >= 0 for number in (limit, offset)):
        raise InvalidRequest("limit and offset are whole numbers, from 0.")
    return min(limit, PAST_ANY_LIST), min(offset, PAST_ANY_LIST)
