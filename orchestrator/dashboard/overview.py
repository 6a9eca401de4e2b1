"""The overview: spending over time and against budgets, cache breaks, workers and queues."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from warmfront.orchestrator.dashboard import formats
from warmfront.orchestrator.dashboard.charts import Column, bar_chart
from warmfront.orchestrator.dashboard.choices import one_of
from warmfront.orchestrator.dashboard.paging import Page, Query
from warmfront.orchestrator.dashboard.spending import PAYERS, PERIODS, Period, spent_by
from warmfront.orchestrator.dashboard.stopped import stopped_among
from warmfront.shared.errors import ArchiveUnavailable
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.budgets import BudgetUse, fullest_first
from warmfront.shared.store.jobs import JobRecord
from warmfront.shared.store.ledger import HOUR_SECONDS
from warmfront.shared.store.workers import Load

KINDS = {
    "step": "Agent steps",
    "summary": "Summaries",
    "ping": "Keep-alive pings",
    "cache": "Explicit caches",
}
RECENT_JOBS = 6
RUNNING_JOBS_READ = 50
BUDGET_ROWS = 6
BUDGETS_READ = 1000


class Interval(NamedTuple):
    hour: int
    title: str
    by_kind: dict[str, Usage]

    @property
    def usage(self) -> Usage:
        return sum(self.by_kind.values(), Usage())


class Meter(NamedTuple):
    spent: str
    cap: str
    share: float


class BudgetRow(NamedTuple):
    use: BudgetUse
    meters: dict[str, Meter]
    """By `Budget` field name. One without a cap has only `spent`."""


def overview(store: Store, query: Query, queue: str) -> dict[str, Any]:
    chosen = one_of(query, "period", PERIODS)
    period, everything = PERIODS[chosen], store.ledger.deployment()
    intervals = _intervals(store, period)
    running, waiting = store.browser.sizes(["status=running", "status=waiting"])
    unfinished = store.jobs.records(store.jobs.newest(["status=running"], RUNNING_JOBS_READ))
    try:
        recent = store.jobs.records(store.jobs.newest([], RECENT_JOBS))
        payers, archive_error = {group: spent_by(store, group, period) for group in PAYERS}, ""
    except ArchiveUnavailable as error:
        recent, payers, archive_error = unfinished[:RECENT_JOBS], {}, str(error)
    stopped = stopped_among(store, unfinished)
    left = [job for job in unfinished if job.id in stopped and job.status == "running"]
    budgets = fullest_first(store.budgets.in_use(BUDGETS_READ))
    budget_page = Page.of(query, "budgets", len(budgets), BUDGET_ROWS)
    return {
        "periods": PERIODS,
        "chosen": chosen,
        "intervals": intervals,
        "usage": sum((interval.usage for interval in intervals), Usage()),
        "kinds_shown": [k for k in KINDS if k == "step" or any(k in i.by_kind for i in intervals)],
        "chart": bar_chart([_column(i, period) for i in intervals], formats.round_usd, 0.005),
        "all_time": ledger.total(everything),
        "by_model": dearest_first(ledger.by_name(everything)),
        "by_kind": dearest_first(ledger.by_kind(everything)),
        "budgets": list(map(_budget_row, budget_page.cut(budgets))),
        "budget_page": budget_page,
        "breaks": Counter(store.ledger.counts("breaks")).most_common(),
        "running": running - waiting - len(left),
        "left": left,
        "stopped": stopped,
        "payers": payers,
        "archive_error": archive_error,
        "waiting": waiting,
        "queues": _queues(store, queue, recent, unfinished),
        "recent": recent,
    }


def dearest_first(usages: dict[str, Usage]) -> list[tuple[str, Usage]]:
    return sorted(usages.items(), key=lambda named: (-named[1].usd, named[0]))


def _intervals(store: Store, period: Period) -> list[Interval]:
    width = period.hours_per_bar
    hours = period.hours(store.clock())
    spent, intervals = store.ledger.hours(hours), []
    for first in range(0, len(hours), width):
        by_kind: dict[str, Usage] = {}
        for hour in spent[first : first + width]:
            for kind, usage in ledger.by_kind(hour).items():
                by_kind[kind] = by_kind.get(kind, Usage()) + usage
        start = hours[first] * HOUR_SECONDS
        title = formats.utc(start, "%a %d %b")
        if width < 24:
            title += formats.utc(start, ", %H:%M to ")
            title += formats.utc(start + width * HOUR_SECONDS, "%H:%M")
        intervals.append(Interval(hours[first], title, by_kind))
    return intervals


def _column(interval: Interval, period: Period) -> Column:
    spent = {kind: interval.by_kind[kind].usd for kind in KINDS if kind in interval.by_kind}
    usage = interval.usage
    lines = [f"{KINDS[kind]}: {formats.usd(usd)}" for kind, usd in spent.items()]
    lines += [f"Saved: {formats.usd(usage.usd_saved)}" if spent else "Nothing spent"]
    is_labelled = interval.hour % period.hours_per_label == 0
    return Column(
        {**spent, "saved": max(0.0, usage.usd_saved)},
        "\n".join([interval.title, *lines]),
        formats.utc(interval.hour * HOUR_SECONDS, period.label) if is_labelled else "",
    )


def _budget_row(use: BudgetUse) -> BudgetRow:
    def meter(name: str, spent: float) -> Meter:
        in_usd, cap = name.startswith("usd"), use.caps.get(name)
        shown = formats.usd(spent) if in_usd else formats.compact(spent)
        if cap is None:
            return Meter(shown, "", 0)
        limit = formats.round_usd(cap) if in_usd else formats.compact(cap)
        return Meter(shown, limit, use.shares[name])

    return BudgetRow(use, {name: meter(name, spent) for name, spent in use.spent.items()})


def _queues(
    store: Store, own: str, recent: list[JobRecord], running: list[JobRecord]
) -> dict[str, Load]:
    """Each embedded client has a queue of its own, which only its jobs name."""
    needed = {job.queue for job in running}
    names = sorted({own, *needed, *(job.queue for job in recent)})
    loads = {name: store.workers.load(name) for name in names}
    active = {n: load for n, load in loads.items() if load.workers or load.waiting or n in needed}
    return active or {own: loads[own]}
