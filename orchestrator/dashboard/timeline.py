"""What each run was doing, and when, laid out along one axis. Pure."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from warmfront.orchestrator.dashboard import formats
from warmfront.orchestrator.dashboard.charts import Tick, round_step
from warmfront.orchestrator.dashboard.trace import describe_call, tokens_of
from warmfront.shared.records.events import Event
from warmfront.shared.records.usage import Tokens
from warmfront.shared.store.runs import RunRecord

Activity = Literal[
    "queued", "warmup", "call", "upkeep", "failed", "tool", "open", "approval", "parked"
]
WAITS = {
    "approval": "Waiting for approval",
    "children": "Waiting for its sub-agents",
    "priority": "Gave its slot to work that goes first",
    "resume": "Waiting for a resume",
    "retry": "Waiting to try again",
}
RESOLUTION = 0.25
"""Spans of one kind that are each narrower than this percentage, and as close, are drawn as one."""
SKEW_SECONDS = 0.25
CLOCK_STEPS = (10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)


class Span(NamedTuple):
    activity: Activity
    start: float
    end: float
    what: str


class Block(NamedTuple):
    activity: Activity
    left: float
    width: float
    tip: str


class Axis(NamedTuple):
    start: float
    end: float
    origin: float
    """Ticks count from here."""

    def at(self, moment: float) -> float:
        return min(100.0, max(0.0, 100 * (moment - self.start) / (self.end - self.start)))

    @property
    def ticks(self) -> list[Tick]:
        span = self.end - self.start
        if span <= 30:
            step = round_step(span, 8)
        else:
            days = 86_400 * math.ceil(span / 6 / 86_400)
            step = next((step for step in CLOCK_STEPS if step * 6 >= span), days)
        first = math.ceil((self.start - self.origin) / step)
        offsets = [n * step for n in range(first, int((self.end - self.origin) / step) + 1)]
        return [Tick(self.at(self.origin + n), _tick_label(n, step)) for n in offsets]


def _tick_label(seconds: float, step: float) -> str:
    return (
        f"{round(seconds, 3):,g} s" if step < 30 else formats.duration(seconds) if seconds else "0"
    )


def spans_of(run: RunRecord, trace: Sequence[Event], now: float) -> list[Span]:
    """`trace` is that of the run's session, which may have had other runs."""
    spans: list[Span] = []
    if run.sent_at and run.sent_at < (claimed := run.started_at or run.ended_at or now):
        spans.append(Span("queued", run.sent_at, claimed, "In the queue"))
    if run.started_at is None:
        return spans
    # Pings between a chat's turns carry the id of the turn before, and are no part of it.
    events = [event for event in trace if event.run == run.spec.id]
    while run.ended_at and events and not _is_own_work(events[-1]):
        events.pop()
    work = list(_work(events))
    if run.spec.function:
        # It has no trace. Its attempts lie between its pauses.
        begins = [run.started_at, *(end for _, _, end in run.pauses)]
        ends = [*(start for _, start, _ in run.pauses), run.ended_at]
        attempts = ((a, b) for a, b in zip(begins, ends, strict=True) if a and b)
        spans += [Span("tool", *one, f"Function {run.spec.agent_name}") for one in attempts]
    shift = _skew(work, run.started_at, run.ended_at or now)
    spans += [span._replace(start=span.start + shift, end=span.end + shift) for span in work]
    for reason, start, end in run.pauses:
        what = WAITS.get(reason, f"Waiting: {formats.phrase(reason)}")
        activity: Activity = "approval" if reason == "approval" else "parked"
        spans.append(Span(activity, start, end or run.ended_at or now, what))
    if run.state == "running":
        latest = max([run.started_at, *(span.end for span in spans)])
        spans.append(Span("open", min(latest, now), now, "In progress"))
    return spans


def prefix_writers(runs: Sequence[RunRecord], traces: Mapping[str, Sequence[Event]]) -> set[str]:
    """The runs whose first call wrote what others with the same prefix read, or found it cold."""
    firsts: dict[str, Tokens] = {}
    most_read: Counter[str] = Counter()
    for run in runs:
        calls = (e for e in traces.get(run.spec.session, ()) if e.type == "model.request.completed")
        if (first := next(calls, None)) and first.run == run.spec.id and run.spec.share:
            firsts[run.spec.id] = tokens = tokens_of(first)
            most_read[run.spec.share] = max(most_read[run.spec.share], tokens.read)
    return {
        run.spec.id
        for run in runs
        if (own := firsts.get(run.spec.id)) and own.written
        if own.read < max(1, most_read[run.spec.share])
    }


def _is_own_work(event: Event) -> bool:
    return event.data.get("kind") == "step" or event.type.startswith("tool.")


def _work(events: Sequence[Event]) -> Iterator[Span]:
    following_since: float | None = None
    tools: dict[str, float] = {}
    for event in events:
        data = event.data
        if event.type == "cache.warmup":
            following_since = following_since or event.at
        elif event.type == "tool.started":
            tools[data["call"]] = event.at
        elif event.type == "tool.completed" and data["call"] in tools:
            what = f"Tool {data['tool']}{', which failed' if data['error'] else ''}"
            yield Span("tool", tools.pop(data["call"]), event.at, what)
        elif event.type.startswith("model.request."):
            began = event.at - data.get("seconds", 0)
            if following_since and following_since < began:
                yield Span("warmup", following_since, began, "Waiting for a prefix to be cached")
            following_since = None
            activity: Activity = "call" if data.get("kind") == "step" else "upkeep"
            has_failed = event.type != "model.request.completed"
            yield Span("failed" if has_failed else activity, began, event.at, describe_call(event))


def _skew(work: Sequence[Span], started: float, ended: float) -> float:
    """A trace is on its worker's clock, and a run's start and end are on that of Redis."""
    if not work:
        return 0.0
    first, last = min(span.start for span in work), max(span.end for span in work)
    return (
        0.0 if started - SKEW_SECONDS <= first <= last <= ended + SKEW_SECONDS else started - first
    )


def blocks_of(spans: Sequence[Span], axis: Axis) -> list[Block]:
    """A few hundred at most, however many calls the run made."""
    groups: list[list[Span]] = []
    latest: dict[Activity, list[Span]] = {}
    for span in sorted(spans, key=lambda span: span.start):
        group = latest.get(span.activity)
        if group and axis.at(span.end) - axis.at(group[0].start) < RESOLUTION * 2:
            group.append(span)
        else:
            latest[span.activity] = [span]
            groups.append(latest[span.activity])
    # Tools are drawn thinner, and last, so that they show where they are crowded among calls.
    groups.sort(key=lambda group: group[0].activity == "tool")
    return [_block(group, axis) for group in groups]


def _block(group: Sequence[Span], axis: Axis) -> Block:
    first, took = group[0], formats.duration(sum(span.end - span.start for span in group))
    left, right = axis.at(first.start), axis.at(max(span.end for span in group))
    title, _, details = first.what.partition("\n")
    if len(group) > 1:
        title, details = f"{title}, and {len(group) - 1:,} more", ""
    tip = f"{title}: {took}\n{details}".strip()
    return Block(first.activity, min(left, 100 - RESOLUTION), max(RESOLUTION, right - left), tip)
