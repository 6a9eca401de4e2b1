"""Spending by the hour: a line of it, a question about it, and a row of the answer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple

from msgspec import Struct

from warmfront.shared.records.usage import Usage

NAMES = ("tenant", "agent", "pipeline", "model", "tier", "kind")
PERIODS = {"hour": "%Y-%m-%dT%H:00Z", "day": "%Y-%m-%d", "month": "%Y-%m"}
EACH_LABEL, ONE_LABEL = "label", "label:"
HOUR_SECONDS = 3600
LAST_HOUR = 24 * 365 * 7000
ORIGIN_LABELS = "cli."
"""These say where the command line found a job's file, and nothing about who pays."""

Group = tuple[str | None, ...]


class Line(NamedTuple):
    """The calls of one hour that have all of these in common."""

    hour: int
    """Since the epoch."""
    tenant: str | None
    agent: str | None
    pipeline: str | None
    model: str | None
    tier: str
    kind: str
    labels: Mapping[str, str]
    usage: Usage


class Spending(Struct, frozen=True):
    """What one group spent. `group` has a value, or `None`, for each name in `by`."""

    group: dict[str, str | None]
    usage: Usage


class SpendingQuery(Struct, frozen=True, kw_only=True):
    by: tuple[str, ...] = ()
    """Of `NAMES` and `PERIODS`, `label` for each NAME=VALUE, and `label:NAME` for one's values."""
    first_hour: int | None = None
    last_hour: int | None = None
    names: dict[str, str] = {}
    labels: dict[str, str] = {}

    def groups_of(self, line: Line) -> Iterator[Group]:
        """Those that a line within the hours counts towards."""
        is_named = all(getattr(line, name) == value for name, value in self.names.items())
        if is_named and self.labels.items() <= line.labels.items():
            yield from product(*(_values(line, part) for part in self.by))


def start_of(hour: int) -> datetime:
    return datetime.fromtimestamp(hour * HOUR_SECONDS, UTC)


def _values(line: Line, part: str) -> list[str | None]:
    if part in PERIODS:
        return [start_of(line.hour).strftime(PERIODS[part])]
    if part == EACH_LABEL:
        return [f"{name}={value}" for name, value in line.labels.items()] or [None]
    if part.startswith(ONE_LABEL):
        return [line.labels.get(part.removeprefix(ONE_LABEL))]
    return [getattr(line, part)]
