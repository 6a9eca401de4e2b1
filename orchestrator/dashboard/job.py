"""One job: its waves, a sample of each step's runs, and a step's runs page by page."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from warmfront.orchestrator.dashboard.items import Losses, losses_among
from warmfront.orchestrator.dashboard.paging import Page, Query
from warmfront.orchestrator.dashboard.stopped import stopped_among
from warmfront.orchestrator.dashboard.timeline import (
    Axis,
    Block,
    blocks_of,
    prefix_writers,
    spans_of,
)
from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.orchestrator.pipeline.state import NOT_STARTED
from warmfront.shared.errors import NotFound
from warmfront.shared.records.jobs import StepState, lane_id, run_id
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.browse import Browser
from warmfront.shared.store.jobs import JobRecord
from warmfront.shared.store.runs import RunRecord
from warmfront.shared.tiers.choice import EXPLANATIONS

STEPS_PER_PAGE = 60
RUNS_PER_STEP = 12
RUNS_PER_PAGE = 120
DELEGATED_PER_PAGE = 100
BREAKS_SHOWN = 20
APPROVALS_PER_PAGE = 20
ITEMS_COUNTED = 2_000
"""The most runs that a job's page looks at, to count the failures of maps that are under way."""
CHOICES_SHOWN = 20


@dataclass(frozen=True)
class StepView:
    name: str
    state: StepState
    status: str
    usage: Usage
    runs: list[RunRecord]
    """Some of its own, in order, each followed by those that it delegated to."""
    opened: int | None

    @property
    def first_wave(self) -> int:
        """Turns, rounds and resumes spread a step over waves."""
        return self.state.first_wave or self.state.wave or 1

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(run.spec.agent_name for run in self.own_runs if run.spec.agent))

    @property
    def own_runs(self) -> list[RunRecord]:
        return [run for run in self.runs if not run.spec.parent]


class Wave(NamedTuple):
    number: int
    steps: list[StepView]
    """Those on the page. The figures are of the whole wave."""
    runs: int
    usd: float
    left_out: int


def job(store: Store, query: Query, job: str) -> dict[str, Any]:
    record, browser = store.jobs.get(job), store.browser
    states = _states(store, record)
    in_order = sorted(states.items(), key=lambda named: (not named[1].wave, named[1].wave or 0))
    page = Page.of(query, "page", len(in_order), STEPS_PER_PAGE)
    shown = page.cut(in_order)
    share = max(2, min(RUNS_PER_STEP, RUNS_PER_PAGE // max(1, len(shown))))
    wanted = [
        run_id(job, state.index, number)
        for _, state in shown
        for number in _sample(_opened(browser, record, state) or state.all_runs, share)
    ]
    runs, delegated_left_out = _with_delegated(store, job, states, wanted)
    spent = ledger.by_name(record.spending)
    is_stopped = bool(stopped_among(store, [record]))
    steps = [_step(browser, record, *named, spent, runs, is_stopped) for named in shown]
    break_count, breaks = browser.latest_breaks(job, BREAKS_SHOWN)
    approvals = store.jobs.approvals(job)
    approval_page = Page.of(query, "approvals", len(approvals), APPROVALS_PER_PAGE)
    return {
        **_timeline(browser, record, runs, is_stopped, whole_job=page.last == 1),
        "job": record,
        "steps": steps,
        "waves": list(_waves(steps, states, spent)),
        "lost": dict(_lost_items(store, record, steps)),
        "page": page,
        "delegated_left_out": delegated_left_out,
        "break_count": break_count,
        "breaks": breaks,
        "approval_page": approval_page,
        "approvals": approval_page.cut(approvals),
        "batches": store.batches.of_job(job) if record.spec.due else [],
        "choices": store.batches.choices(job)[-CHOICES_SHOWN:] if record.spec.due else [],
        "explanations": EXPLANATIONS,
        "lacks_worker": record.status == "running" and not store.workers.live(record.queue),
    }


def step(store: Store, query: Query, job: str, index: int) -> dict[str, Any]:
    record, browser = store.jobs.get(job), store.browser
    states = _states(store, record)
    name = next((name for name, state in states.items() if state.index == index), None)
    if name is None:
        raise NotFound(f"Job {job} has no step number {index}.")
    state, is_stopped = states[name], bool(stopped_among(store, [record]))
    numbers = {run_id(job, index, n): n - state.first for n in range(state.first)}
    numbers |= {run: place for place, run in enumerate(state.run_ids(job))}
    losses = _losses(store, record, state) if "failed" in query else None
    listed = losses.runs if losses else list(numbers)
    page = Page.of(query, "page", len(listed))
    runs, delegated_left_out = _with_delegated(store, job, states, page.cut(listed))
    found, spent = {run.spec.id: run for run in runs}, ledger.by_name(record.spending)
    return {
        **_timeline(browser, record, runs, is_stopped, whole_job=False),
        "job": record,
        "step": _step(browser, record, name, state, spent, runs, is_stopped),
        "page": page,
        "losses": losses,
        "items": [(run, numbers[run], found.get(run)) for run in page.cut(listed)],
        "not_started": NOT_STARTED if _is_over(record, state) else None,
        "delegated_left_out": delegated_left_out,
    }


def _states(store: Store, record: JobRecord) -> dict[str, StepState]:
    if record.spec.kind == "pipeline":
        return store.jobs.steps(record.spec.id)
    return {record.spec.name: StepState(index=0, status="running", runs=1, wave=1)}


def _waves(
    steps: Sequence[StepView], states: dict[str, StepState], spent: dict[str, Usage]
) -> Iterator[Wave]:
    for number, on_page in groupby(steps, lambda step: step.state.wave or 0):
        members = {name: state for name, state in states.items() if state.wave == number}
        shown, runs = list(on_page), sum(state.all_runs for state in members.values())
        usd = sum(spent[name].usd for name in members if name in spent)
        yield Wave(number, shown, runs, usd, len(members) - len(shown))


def _is_over(record: JobRecord, state: StepState) -> bool:
    return record.ended_at is not None or state.status in ("succeeded", "failed")


def _losses(store: Store, record: JobRecord, state: StepState) -> Losses:
    runs = list(state.run_ids(record.id))
    return losses_among(store, runs, is_over=_is_over(record, state))


def _lost_items(
    store: Store, record: JobRecord, steps: Sequence[StepView]
) -> Iterator[tuple[str, int | None]]:
    """How many items of each map did not succeed, or `None` where counting would be slow."""
    room = ITEMS_COUNTED
    for step in steps:
        state = step.state
        if not KINDS[state.kind].has_items:
            continue
        if state.status in ("succeeded", "failed"):
            yield step.name, state.runs - state.succeeded
        elif state.runs <= room:
            room -= state.runs
            yield step.name, len(_losses(store, record, state).runs)
        else:
            yield step.name, None


def _sample(count: int, size: int) -> list[int]:
    """The first few, among which the warm-up happens, and the rest spread out to the last."""
    if count <= size:
        return list(range(count))
    head = size // 2
    spread = (head - 1 + (count - head) * n // (size - head) for n in range(1, size - head + 1))
    return [*range(head), *spread]


def _with_delegated(
    store: Store, job: str, states: dict[str, StepState], wanted: Sequence[str]
) -> tuple[list[RunRecord], int]:
    """The runs and their descendants, and how many of those were left out."""
    below: dict[str, list[str]] = defaultdict(list)
    if store.browser.run_count(job) > sum(state.all_runs for state in states.values()):
        for run in store.runs.of_job(job):
            if len(parts := run.split(".")) > 3:
                below[".".join(parts[:3])].append(run)
    names, room = [], DELEGATED_PER_PAGE
    for run in wanted:
        names += [run, *below[run][: max(0, room)]]
        room -= len(below[run])
    return list(store.runs.records(names)), max(0, -room)


def _step(
    browser: Browser,
    record: JobRecord,
    name: str,
    state: StepState,
    spent: dict[str, Usage],
    shown: Sequence[RunRecord],
    is_stopped: bool,
) -> StepView:
    runs = [run for run in shown if run.spec.step == name]
    status: str = state.status
    # A step's state is stored between waves, so during one, or after a cancel, its run knows more.
    if status == "running" and not KINDS[state.kind].has_many_runs and runs:
        status = runs[0].state
    if record.ended_at and status not in ("succeeded", "failed", "skipped"):
        status = "stopped" if runs else "skipped"
    elif is_stopped and status in ("running", "ready", "sleeping"):
        status = "stopped"
    opened = _opened(browser, record, state)
    return StepView(name, state, status, spent.get(name, Usage()), runs, opened)


def _opened(browser: Browser, record: JobRecord, state: StepState) -> int | None:
    """How far a map that is under way has come."""
    job, is_underway = record.spec.id, state.status == "running" and KINDS[state.kind].has_items
    return browser.opened(job, lane_id(job, state.index)) if is_underway else None


def _timeline(
    browser: Browser,
    record: JobRecord,
    runs: Sequence[RunRecord],
    is_stopped: bool,
    *,
    whole_job: bool,
) -> dict[str, Any]:
    traces = browser.traces(list({run.spec.session for run in runs if run.started_at}))
    now = time.time()
    if is_stopped:  # Its time stands still, at the last sign of life.
        signs = [at for run in runs for at in (run.sent_at, run.started_at, run.ended_at) if at]
        signs += [trace[-1].at for trace in traces.values() if trace]
        now = min(now, max([record.created_at, *signs]))
    spans = {run.spec.id: spans_of(run, traces.get(run.spec.session, ()), now) for run in runs}
    moments = [at for run in runs for at in (run.sent_at, run.started_at, run.ended_at) if at]
    moments += [now] if any(run.sent_at and not run.ended_at for run in runs) else []
    if whole_job or not moments:
        moments += [record.created_at, record.ended_at or record.created_at]
    start = min(moments)
    axis = Axis(start, max(*moments, start + 0.01), record.created_at)
    blocks: dict[str, list[Block]] = {run: blocks_of(of, axis) for run, of in spans.items()}
    writers = prefix_writers(runs, traces)
    return {
        "axis": axis,
        "blocks": blocks,
        "now": now,
        "writers": writers,
        "is_stopped": is_stopped,
    }
