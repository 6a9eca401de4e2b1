"""Who spent it in a period: tenants, agents, pipelines and labels, dearest first."""

from __future__ import annotations

from typing import Any, NamedTuple

from warmfront.orchestrator.dashboard.choices import one_of
from warmfront.orchestrator.dashboard.paging import Page, Query
from warmfront.shared.records.spending import HOUR_SECONDS, Spending, SpendingQuery
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import Store

PAYERS = ("tenant", "agent", "pipeline", "label")
"""The list of jobs can be filtered by each."""
GROUPS = (*PAYERS, "model", "tier")


class Period(NamedTuple):
    title: str
    bars: int
    hours_per_bar: int
    hours_per_label: int
    label: str

    def hours(self, now: float) -> range:
        stop = (int(now // HOUR_SECONDS) // self.hours_per_bar + 1) * self.hours_per_bar
        return range(stop - self.bars * self.hours_per_bar, stop)


PERIODS = {
    "24h": Period("24 hours", 24, 1, 3, "%H:%M"),
    "7d": Period("7 days", 28, 6, 24, "%a %d"),
    "30d": Period("30 days", 30, 24, 96, "%d %b"),
}


def spent_by(store: Store, group: str, period: Period) -> list[Spending]:
    hours = period.hours(store.clock())
    wanted = SpendingQuery(by=(group,), first_hour=hours[0], last_hour=hours[-1])
    return store.spending.query(wanted)


def spending(store: Store, query: Query) -> dict[str, Any]:
    chosen, group = one_of(query, "period", PERIODS), one_of(query, "by", GROUPS)
    rows = spent_by(store, group, PERIODS[chosen])
    # A call counts once for each of its labels.
    whole = spent_by(store, "tier", PERIODS[chosen]) if group == "label" else rows
    page = Page.of(query, "page", len(rows))
    return {
        "periods": PERIODS,
        "chosen": chosen,
        "groups": GROUPS,
        "group": group,
        "rows": page.cut(rows),
        "page": page,
        "usage": sum((row.usage for row in whole), Usage()),
    }
