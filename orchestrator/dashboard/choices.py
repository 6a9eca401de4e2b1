"""A parameter of the address that has a few named values."""

from __future__ import annotations

from collections.abc import Collection

from warmfront.orchestrator.dashboard.paging import Query
from warmfront.shared.errors import InvalidRequest


def one_of(query: Query, parameter: str, choices: Collection[str]) -> str:
    """Unset, the first."""
    chosen = query.get(parameter) or next(iter(choices))
    if chosen not in choices:
        named = ", ".join(filter(None, choices))
        raise InvalidRequest(f"In the address, {parameter!r} must be one of {named}.")
    return chosen
