"""Numbered pages for lists that only grow at their end, and cursors for those that grow on top."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from warmfront.shared.errors import InvalidRequest
from warmfront.shared.store.browse import Browser, Position

ROWS = 50
T = TypeVar("T")
Query = Mapping[str, str]


@dataclass(frozen=True)
class Page:
    parameter: str
    number: int
    size: int
    total: int

    @classmethod
    def of(cls, query: Query, parameter: str, total: int, size: int = ROWS) -> Page:
        """A number past the end gives the last page."""
        wanted = whole_number(query.get(parameter, "1"), parameter)
        return cls(parameter, max(1, min(wanted, -(-total // size))), size, total)

    @property
    def last(self) -> int:
        return max(1, -(-self.total // self.size))

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def stop(self) -> int:
        return min(self.total, self.start + self.size)

    def cut(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.start : self.stop]


def whole_number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 15):
        raise InvalidRequest(f"In the address, {what!r} must be a whole number.")
    return int(text)


def newest(
    browser: Browser, indexes: Sequence[str], query: Query, size: int = ROWS
) -> tuple[list[Position], str | None]:
    """One page, and the `before` parameter of the next if there is one."""
    before = None
    if cursor := query.get("before"):
        moment, _, name = cursor.partition("-")
        before = Position(whole_number(moment, "before"), name)
    found = list(islice(browser.newest(indexes, before, size + 2), size + 1))
    last = found[size - 1] if len(found) > size else None
    return found[:size], last and f"{last.milliseconds}-{last.name}"
