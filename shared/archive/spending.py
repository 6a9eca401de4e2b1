"""The spending table: writing Redis's pages into it, and summing it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from warmfront.shared.archive.database import insert
from warmfront.shared.archive.tables import daily, labels, spending
from warmfront.shared.records.spending import (
    EACH_LABEL,
    HOUR_SECONDS,
    LAST_HOUR,
    NAMES,
    ONE_LABEL,
    PERIODS,
    Group,
    Line,
    SpendingQuery,
    start_of,
)
from warmfront.shared.records.usage import Usage
from warmfront.shared.text import digest

DAY = 24
_DAILY_PARTS = (*NAMES, EACH_LABEL)
_TOTAL = "tier"
"""Every line has one, and there are few."""
_IS_TOTAL = daily.c.part == _TOTAL


def replace_page(connection: sa.Connection, page: str, lines: Sequence[Line]) -> None:
    """Whole and never added to, so that writing a page again doubles nothing."""
    connection.execute(sa.delete(spending).where(spending.c.page == page))
    rows = [
        {
            **{name: getattr(line, name) for name in NAMES},
            **msgspec.structs.asdict(line.usage),
            "page": page,
            "line": number,
            "hour": start_of(line.hour),
            "label_set": _set_of(line.labels),
        }
        for number, line in enumerate(lines)
    ]
    pairs = [
        {"label_set": row["label_set"], "name": name, "value": value}
        for row, line in zip(rows, lines, strict=True)
        for name, value in line.labels.items()
    ]
    if rows:
        connection.execute(sa.insert(spending), rows)
    if pairs:
        connection.execute(insert(connection, labels).on_conflict_do_nothing(), pairs)


def sum_days(connection: sa.Connection, changed_hours: Collection[int]) -> None:
    """Brings `daily` up to date, so that a month's sum need not read a month's lines."""
    summed = connection.scalar(sa.select(sa.func.max(daily.c.day)).where(_IS_TOTAL))
    days, day = {hour // DAY for hour in changed_hours}, -1 if summed is None else summed
    later = sa.select(spending.c.hour).order_by(spending.c.hour).limit(1)
    while moment := connection.scalar(later.where(spending.c.hour >= start_of((day + 1) * DAY))):
        days.add(day := _hour_of(moment) // DAY)
    for earlier in days - {day}:
        for part in _DAILY_PARTS:
            connection.execute(daily.delete().where(daily.c.part == part, daily.c.day == earlier))
            lines = (
                _summed([part]).where(_within(earlier * DAY, earlier * DAY + DAY - 1)).subquery()
            )
            value, *amounts = lines.c
            rows = sa.select(
                sa.literal(part), sa.literal(earlier), sa.func.coalesce(value, ""), *amounts
            )
            connection.execute(daily.insert().from_select(list(daily.c), rows))


def sums(
    connection: sa.Connection, query: SpendingQuery, without_pages: Mapping[str, int]
) -> Iterator[tuple[Group, Usage]]:
    """A group may come several times. Each page that is left out is given with its hour."""
    first, last = query.first_hour or 0, LAST_HOUR if query.last_hour is None else query.last_hour
    statement = _summed(query.by).where(*_conditions(query, without_pages))
    named = [part for part in query.by if part not in ("day", "month")]
    days: Sequence[int] = []
    if len(named) <= 1 and set(named) <= set(_DAILY_PARTS) and not (query.names or query.labels):
        is_whole = daily.c.day.between(-(-first // DAY), (last + 1) // DAY - 1)
        is_settled = daily.c.day.not_in({hour // DAY for hour in without_pages.values()})
        known = sa.select(daily.c.day).distinct().where(_IS_TOTAL, is_whole, is_settled)
        days = connection.scalars(known.order_by(daily.c.day)).all()
    if days:
        groups = [daily.c.day if part in PERIODS else daily.c.value for part in query.by]
        whole_days = sa.select(*groups, *_totals(daily)).group_by(*groups)
        whole_days = whole_days.where(daily.c.part == [*named, _TOTAL][0], daily.c.day.in_(days))
        yield from _groups(connection, whole_days, query.by, lambda day: day * DAY)
    # Each on its own, so that each is one range of the index.
    for start, stop in _gaps(first, last, days):
        yield from _groups(connection, statement.where(_within(start, stop)), query.by, _hour_of)


def _gaps(first: int, last: int, days: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The stretches of these hours that the days leave out."""
    starts, stops = [first, *((day + 1) * DAY for day in days)], [day * DAY - 1 for day in days]
    return ((a, b) for a, b in zip(starts, [*stops, last], strict=True) if a <= b)


def _summed(by: Sequence[str]) -> sa.Select[Any]:
    source: sa.FromClause = spending
    groups: list[sa.ColumnElement[Any]] = []
    for part in by:
        if part in NAMES or part in PERIODS:
            groups.append(spending.c[part if part in NAMES else "hour"])
            continue
        pairs = labels.alias()
        link = pairs.c.label_set == spending.c.label_set
        if part == EACH_LABEL:
            groups.append(pairs.c.name + sa.literal_column("'='", sa.Text) + pairs.c.value)
        else:
            link &= pairs.c.name == part.removeprefix(ONE_LABEL)
            groups.append(pairs.c.value)
        source = source.outerjoin(pairs, link)
    return sa.select(*groups, *_totals(spending)).select_from(source).group_by(*groups)


def _totals(table: sa.Table) -> list[sa.ColumnElement[Any]]:
    """As the plain numbers that `Usage` holds. PostgreSQL's sums are decimals."""
    return [
        sa.cast(sa.func.sum(table.c[name]), sa.Double if "usd" in name else sa.BigInteger).label(
            name
        )
        for name in Usage.__struct_fields__
    ]


def _groups(
    connection: sa.Connection,
    statement: sa.Select[Any],
    by: Sequence[str],
    hour_of: Callable[[Any], int],
) -> Iterator[tuple[Group, Usage]]:
    for row in connection.execute(statement):
        values, amounts = row[: len(by)], row[len(by) :]
        if amounts[0] is not None:
            group = (
                start_of(hour_of(value)).strftime(PERIODS[part])
                if part in PERIODS
                else value or None
                for part, value in zip(by, values, strict=True)
            )
            yield tuple(group), Usage(*amounts)


def _within(first: int, last: int) -> sa.ColumnElement[bool]:
    return spending.c.hour.between(start_of(first), start_of(last))


def _conditions(
    query: SpendingQuery, without_pages: Collection[str]
) -> Iterator[sa.ColumnElement[bool]]:
    if without_pages:
        yield spending.c.page.not_in(list(without_pages))
    for name, value in query.names.items():
        yield spending.c[name] == value
    for name, value in query.labels.items():
        is_pair = (labels.c.name == name) & (labels.c.value == value)
        yield sa.exists().where(labels.c.label_set == spending.c.label_set, is_pair)


def _hour_of(moment: datetime) -> int:
    """SQLite keeps no zone."""
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) // HOUR_SECONDS


def _set_of(pairs: Mapping[str, str]) -> str | None:
    return digest(msgspec.json.encode(pairs, order="sorted"))[:32] if pairs else None
