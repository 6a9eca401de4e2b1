"""A job's progress: a live table on a terminal, and a line for each change anywhere else."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.due import describe_batches
from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.orchestrator.pipeline.state import status_of
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import StepState
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import Store, ledger

REDRAW_SECONDS = 0.12
LOG_COUNT_SECONDS = 5
BATCHES_SECONDS = 1
LINES_AROUND_TABLE = 8
_ACTIVITIES = {
    "run.started": "calling the model",
    "tool.completed": "calling the model",
    "text.delta": "writing",
    "cache.warmup": "waiting for the cache",
    "model.request.failed": "the call failed",
    "run.succeeded": "",
    "run.failed": "",
}


@dataclass
class _Activity:
    """What one step's events have said so far."""

    doing: str = ""
    ends: dict[str, str] = field(default_factory=dict)
    """By run, since a resumed run ends twice."""
    counts: Counter[str] = field(default_factory=Counter)

    def take(self, event: Event) -> None:
        self.doing = _ACTIVITIES.get(event.type, self.doing)
        if event.type == "tool.started":
            self.doing = f"using {event.data['tool']}"
        elif event.type == "run.waiting":
            self.doing = f"waiting: {event.data['reason']}"
        elif event.type == "step.succeeded" and "round" in event.data:
            self.ends.clear()  # The next round's runs are counted from none.
            self.counts.clear()
        # A sub-agent's id goes on from its parent's.
        if event.type.startswith("run.") and event.run and event.run.count(".") == 2:
            self.counts[self.ends.pop(event.run, "")] -= 1
            if event.type in ("run.succeeded", "run.failed", "run.skipped"):
                self.ends[event.run] = event.type
                self.counts[event.type] += 1


class Progress:
    """Each event is read once, and a redraw costs the same however large a map is."""

    def __init__(self, store: Store, job: str) -> None:
        self._store, self._job = store, job
        self._activities: dict[str, _Activity] = defaultdict(_Activity)
        self._after = "0"
        self._logged: dict[str, tuple[str, str, float]] = {}
        self._live: Live | None = None
        self._is_shown = False
        self._drawn_at = 0.0
        self._began = time.monotonic()
        self._batched, self._batched_at = "", 0.0
        self.record = store.jobs.get(job)

    @contextmanager
    def shown(self) -> Iterator[None]:
        screen, self._is_shown = terminal.console(stderr=True), True
        if screen.is_interactive:
            self._live = Live(console=screen, auto_refresh=False, transient=True)
            self._live.start()
        try:
            yield
        finally:
            if self._live:
                self._live.stop()
            self._live, self._is_shown = None, False

    def advance(self) -> list[Event]:
        """Takes in the next events, waiting a moment for them."""
        # In this order, an ended record and no events mean that every event has been read.
        self.record = self._store.jobs.get(self._job)
        wait = 0 if self.record.ended_at else REDRAW_SECONDS
        events = self._store.events.read(self._job, self._after, wait)
        for event in events:
            self._after = event.id
            if event.step:
                self._activities[event.step].take(event)
        due = not events or time.monotonic() >= self._drawn_at + REDRAW_SECONDS
        if due and self._is_shown:
            self._drawn_at = time.monotonic()
            self._look_at_batches()
            if self._live:
                self._live.update(self._table(self._live.console.height), refresh=True)
            else:
                self._log()
        return events

    def note(self, message: str) -> None:
        """A line that stays above the table."""
        screen = self._live.console if self._live else terminal.console(stderr=True)
        screen.print(Text(terminal.inert(message), "yellow"), soft_wrap=True)

    def _look_at_batches(self) -> None:
        seconds = BATCHES_SECONDS if self._live else LOG_COUNT_SECONDS
        if self.record.spec.due and self._drawn_at >= self._batched_at + seconds:
            before, self._batched_at = self._batched, self._drawn_at
            self._batched = describe_batches(self._store.batches.of_job(self._job))
            if not self._live and self._batched not in (before, ""):
                terminal.note(f"{self._drawn_at - self._began:6.1f} s  {self._batched}")

    def _rows(self) -> list[tuple[str, str, str, Usage]]:
        record, rows = self.record, []
        states = self._store.jobs.steps(self._job)
        if record.spec.kind != "pipeline":
            states = {record.spec.name: StepState(index=0, status="running", runs=1)}
        spent = ledger.by_name(record.spending)
        for name, state in states.items():
            activity, kind = self._activities[name], KINDS[state.kind]
            done, failed = activity.counts["run.succeeded"], activity.counts["run.failed"]
            done += (skipped := activity.counts["run.skipped"])
            status = status_of(state, done, done + failed)
            doing = activity.doing if status == "running" else ""
            if kind.has_items and state.runs:
                done = done if status == "running" else max(done, state.succeeded)
                doing = f"{done:,} of {state.runs:,}" + (f", {failed:,} failed" if failed else "")
                doing += f", {skipped:,} skipped" if skipped else ""
            elif state.kind == "loop" and state.round:
                doing = f"round {state.round}" + ", the last allowed" * (
                    state.ended_by == "max_rounds"
                )
            elif state.kind == "function" and doing == _ACTIVITIES["run.started"]:
                doing = "calling its function"
            elif kind.is_sequential and status == "running":
                doing = f"turn {state.runs}: {doing}".rstrip(": ")
            rows.append((name, str(status), doing, spent.get(name, Usage())))
        return rows

    def _table(self, height: int) -> RenderableType:
        rows, room = self._rows(), max(1, height - LINES_AROUND_TABLE)
        first = next((n for n, row in enumerate(rows) if row[1] in ("running", "waiting")), 0)
        first = max(0, min(first, len(rows) - room))
        grid = terminal.table(
            ["~step", "status", "now", ">read", ">written", ">cost"],
            (
                [
                    name,
                    terminal.status(status),
                    doing,
                    f"{usage.cache_read:,}",
                    f"{usage.cache_write:,}",
                    terminal.dollars(usage.usd),
                ]
                for name, status, doing, usage in rows[first : first + room]
            ),
        )
        for column, width in zip(grid.columns[1:], (9, 23, 7, 7, 7), strict=True):
            column.min_width = width
        grid.columns[2].max_width = 26
        total = terminal.usage_line(ledger.total(self.record.spending))
        footer = f"{time.monotonic() - self._began:.0f} s, {total}\n{self._batched}".strip()
        return Group("", grid, Text(footer, "dim"))

    def _log(self) -> None:
        for name, status, doing, _ in self._rows():
            before, counted, at = self._logged.get(name, ("pending", "", 0.0))
            count = doing if doing[:1].isdigit() else ""
            is_due = count and status == "running" and self._drawn_at > at + LOG_COUNT_SECONDS
            if status != before or (is_due and count != counted):
                self._logged[name] = status, count, self._drawn_at
                terminal.note(
                    f"{self._drawn_at - self._began:6.1f} s  {name}: {status} {count}".rstrip()
                )
