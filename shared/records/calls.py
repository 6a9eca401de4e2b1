"""A call of a step's function or condition, as it is stored. Part of the stored format."""

from __future__ import annotations

from typing import Any

from warmfront.shared.records.jobs import Record


class FunctionCall(Record, frozen=True, kw_only=True):
    """What all the calls of one function in one step have in common."""

    step: str
    field: str
    """Of the step: `function`, `when` or `until`."""
    function: dict[str, Any]
    arguments: dict[str, str]
    """As JSON, by parameter."""
    lists: tuple[str, ...] = ()
    """The parameters that get a map's output, which has `None` for an item without a result."""
    per_item: dict[str, str]
    """The parameters that get `item` or `index`."""
    idempotent: bool = False
    output: dict[str, Any] | None = None
