"""The spending table: writing Redis's pages into it, and summing it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from warmfront.shared.archive.database import insert
from warmfront.shared.archive.tables import labels, spending
from warmfront.shared.records.spending import (
    EACH_LABEL,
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

_COUNTERS = Usage.__struct_fields__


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


def sums(
    connection: sa.Connection, query: SpendingQuery, without_pages: Collection[str]
) -> Iterator[tuple[Group, Usage]]:
    """A group comes once for each of its hours, if it is a longer period's."""
    source: sa.FromClause = spending
    groups: list[sa.ColumnElement[Any]] = []
    for part in query.by:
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
    totals = [sa.func.sum(spending.c[name]) for name in _COUNTERS]
    statement = sa.select(*groups, *totals).select_from(source).group_by(*groups)
    for row in connection.execute(statement.where(*_conditions(query, without_pages))):
        values, amounts = row[: len(groups)], row[len(groups) :]
        if amounts[0] is not None:
            group = (
                _in_utc(value).strftime(PERIODS[part]) if part in PERIODS else value
                for part, value in zip(query.by, values, strict=True)
            )
            counted = zip(_COUNTERS, amounts, strict=True)
            yield tuple(group), Usage(**{n: a if "usd" in n else int(a) for n, a in counted})


def _conditions(
    query: SpendingQuery, without_pages: Collection[str]
) -> Iterator[sa.ColumnElement[bool]]:
    if without_pages:
        yield spending.c.page.not_in(without_pages)
    if query.first_hour is not None:
        yield spending.c.hour >= start_of(query.first_hour)
    if query.last_hour is not None:
        yield spending.c.hour <= start_of(query.last_hour)
    for name, value in query.names.items():
        yield spending.c[name] == value
    for name, value in query.labels.items():
        is_pair = (labels.c.name == name) & (labels.c.value == value)
        yield sa.exists().where(labels.c.label_set == spending.c.label_set, is_pair)


def _in_utc(moment: Any) -> Any:
    """SQLite keeps no zone, and PostgreSQL answers in the server's."""
    return moment - moment.utcoffset() if moment.tzinfo else moment


def _set_of(pairs: Mapping[str, str]) -> str | None:
    return digest(msgspec.json.encode(pairs, order="sorted"))[:32] if pairs else None
