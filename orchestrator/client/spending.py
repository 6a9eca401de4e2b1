"""Checks a question about spending."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import TypedDict, cast, get_args

from warmfront.orchestrator.client.filters import checked_labels
from warmfront.orchestrator.client.submission import name_of
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.budget import Tenant
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.records.spending import (
    EACH_LABEL,
    HOUR_SECONDS,
    LAST_HOUR,
    NAMES,
    ONE_LABEL,
    PERIODS,
    SpendingQuery,
)
from warmfront.shared.records.usage import CallKind
from warmfront.shared.text import checked_name
from warmfront.shared.tiers.prices import TierName

Moment = datetime | date | timedelta | float | str
"""UTC unless it names a zone. A `timedelta`, `"12h"` or `"7d"` is that long ago."""
MOST_PARTS = 12
_AGO = re.compile(r"(\d{1,6}) ?([hdw])")
_HOURS = {"h": 1, "d": 24, "w": 168}
_CHOICES = {"tier": get_args(TierName), "kind": get_args(CallKind)}


class SpendingFilters(TypedDict, total=False):
    since: Moment | None
    until: Moment | None
    """Itself left out. Spending is kept by the hour, so the hours that these cut count whole."""
    tenant: str | Tenant | None
    agent: str | Agent | None
    pipeline: str | Pipeline | None
    model: str | None
    tier: str | None
    kind: str | None
    labels: Mapping[str, str] | None


def spending_query(by: str | Sequence[str], filters: SpendingFilters, now: float) -> SpendingQuery:
    known = SpendingFilters.__annotations__
    if unknown := next((name for name in filters if name not in known), None):
        raise InvalidRequest(f"Spending has no filter {unknown!r}.{did_you_mean(unknown, known)}")
    since, until = (_hours(filters.get(end), end, now) for end in ("since", "until"))
    if since is not None and until is not None and since > until:
        raise InvalidRequest("since is later than until.")
    named = cast(Mapping[str, str | Tenant | Agent | Pipeline | None], filters)
    for name, choices in _CHOICES.items():
        if (given := named.get(name)) not in (None, *choices):
            raise InvalidRequest(
                f"A call's {name} is one of {', '.join(choices)}, not {given!r}."
                f"{did_you_mean(str(given), choices)}"
            )
    return SpendingQuery(
        by=_parts(by),
        first_hour=None if since is None else math.floor(since),
        last_hour=None if until is None else math.ceil(until) - 1,
        names={
            name: one.name if isinstance(one, Pipeline) else name_of(one)
            for name in NAMES
            if (one := named.get(name)) is not None
        },
        labels=checked_labels(filters.get("labels")),
    )


def _parts(by: str | Sequence[str]) -> tuple[str, ...]:
    parts = tuple(dict.fromkeys(map(checked_name, [by] if isinstance(by, str) else by)))
    known = (*PERIODS, *NAMES, EACH_LABEL)
    if len(parts) > MOST_PARTS:
        raise InvalidRequest(f"Spending is grouped by at most {MOST_PARTS} things at once.")
    for part in parts:
        if part not in known and not part.startswith(ONE_LABEL):
            raise InvalidRequest(
                f"Spending is grouped by {', '.join(known)} or label:NAME, not by {part!r}."
                f"{did_you_mean(part, known)}"
            )
    return parts


def _hours(moment: object, what: str, now: float) -> float | None:
    """Since the epoch."""
    if moment is None:
        return None
    try:
        return min(max(_seconds(moment, now) / HOUR_SECONDS, 0), LAST_HOUR)
    except (ValueError, OverflowError):
        raise InvalidRequest(
            f"{what} is a time, such as 2027-01-31, 2027-01-31T09:00 or 7d, not {moment!r}."
        ) from None


def _seconds(moment: object, now: float) -> float:
    match moment:
        case str() if ago := _AGO.fullmatch(moment.strip().lower()):
            return now - int(ago[1]) * _HOURS[ago[2]] * HOUR_SECONDS
        case str():
            text = re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", moment.strip())
            return _seconds(datetime.fromisoformat(text), now)
        case timedelta():
            return now - moment.total_seconds()
        case datetime():
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        case date():
            return datetime.combine(moment, time(), UTC).timestamp()
        case int() | float() if math.isfinite(moment):
            return moment
    raise ValueError
