"""Runs the tool calls of one reply, side by side, and commits each result as it ends."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from msgspec import structs
from pydantic_core import to_json

from warmfront.monitoring.spans import in_tool_span
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.records.session_log import ToolsStarted
from warmfront.shared.redaction import Redactor
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.text import shorten, well_formed
from warmfront.workers.agent.cancellation import Control, Pause
from warmfront.workers.agent.hooks import Hooks
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.context.recent import real_call
from warmfront.workers.runtime.threads import POOL
from warmfront.workers.tools.execution.gate import UNKNOWN_OUTCOME, Admitted, Gate, guide_is_shown
from warmfront.workers.tools.execution.invocation import Invocation, StuckCalls
from warmfront.workers.tools.execution.results import Result, ended, refused
from warmfront.workers.tools.execution.toolbox import Toolbox

PREVIEW_CHARS = 500
ARGUMENT_CHARS = 2_000
"""Events are kept beside the log, which has the whole of both."""


@dataclass
class ToolRound:
    session: OpenSession
    toolbox: Toolbox
    gate: Gate
    store: Store
    control: Control
    settings: Settings
    redactor: Redactor
    stuck_calls: StuckCalls
    hooks: Hooks
    _notes: dict[str, str] = field(default_factory=dict)
    _running: dict[Future[Result], Invocation] = field(default_factory=dict)

    def run(self) -> None:
        """Raises `Pause` if, when all else has ended, a call still waits for someone."""
        admitted: list[Admitted] = []
        waiting_for, write_waits = None, False
        for sent in map(real_call, list(self.session.view.open_calls.values())):
            call = self.toolbox.mended(sent)
            verdict = self.gate.admit(call)
            if isinstance(verdict, Admitted):
                # It must not overtake an earlier write that waits for a person.
                if not (write_waits and verdict.tool.kind == "file_write"):
                    admitted.append(verdict)
            elif isinstance(verdict, Result):
                self._commit(call, verdict)
            else:
                waiting_for, tool = verdict, self.toolbox.known(call.name)
                write_waits = write_waits or (tool is not None and tool.kind == "file_write")
        try:
            while admitted or self._running:
                admitted = self._start(admitted)
                self._collect()
        finally:
            for future in list(self._running):
                self._give_up(future)
        if waiting_for:
            raise Pause(waiting_for)

    def abandon(self) -> None:
        """Answer the calls that an earlier turn left open, so that the session can go on."""
        view = self.session.view
        for call in map(real_call, list(view.open_calls.values())):
            started = call.id in view.started_calls
            self._commit(call, UNKNOWN_OUTCOME if started else refused("the turn ended first."))

    def _start(self, admitted: list[Admitted]) -> list[Admitted]:
        """Writes to files go one at a time, in order, since two may change the same file."""
        writing = any(running.tool.kind == "file_write" for running in self._running.values())
        starting: list[Admitted] = []
        later: list[Admitted] = []
        for one in admitted:
            (later if writing and one.tool.kind == "file_write" else starting).append(one)
            writing = writing or one.tool.kind == "file_write"
        if starting:
            journal, calls = self.session.journal, [one.shown for one in starting]
            reports = [
                journal.event("tool.started", tool=c.name, call=c.id, arguments=_brief(c.input))
                for c in calls
            ]
            journal.commit([ToolsStarted(tuple(call.id for call in calls))], reports)
        for call, tool, _, note in starting:
            self._notes[call.id], context = note, partial(self.hooks.context_of, call)
            running = Invocation(call, tool, self.toolbox.function(tool), self.redactor, context)
            spanned = in_tool_span(self.settings, self.session.run, call.name, call.id, running.run)
            self._running[POOL.submit(spanned)] = running
        return later

    def _collect(self) -> None:
        soonest = min(running.seconds_left for running in self._running.values())
        self.control.wait(self._running, soonest + 0.01)
        for future, running in list(self._running.items()):
            if future.done():
                result = future.result()
                del self._running[future]
            elif running.seconds_left <= 0:
                self._give_up(future)
                seconds = running.tool.timeout_seconds
                result = Result(f"Timed out after {seconds:g} s. It may still take effect.", True)
            else:
                continue
            self._commit(running.call, self._reviewed(running.call, result))

    def _reviewed(self, call: ToolCall, result: Result) -> Result:
        text, objection = self.hooks.after_tool(call, result.text)
        note = self._notes.pop(call.id, "")
        if objection:
            return Result(f"{note}It ran, but its result is withheld: {objection.reason}", True)
        return replace(result, text=note + text)

    def _give_up(self, future: Future[Result]) -> None:
        running = self._running.pop(future)
        running.cancel()
        self.stuck_calls.add(running.tool.name, future)

    def _commit(self, call: ToolCall, result: Result) -> None:
        session, view, journal = self.session, self.session.view, self.session.journal
        definition = view.head.tools.get(call.name)
        tool = self.toolbox.known(call.name)
        may_learn = tool is not None and not self.toolbox.refusal(tool)
        lacks_guide = definition and definition.guide and not guide_is_shown(view, call.name)
        guided = definition if may_learn and lacks_guide else None
        event = ended(call.id, result, view, session.agent.context, tool, guided)
        event = structs.replace(event, at=self.store.clock())

        details = {"tool": shorten(call.name, 64), "call": call.id, "ref": view.length}
        preview = shorten(well_formed(result.text[: PREVIEW_CHARS + 1]), PREVIEW_CHARS)
        reports = [
            journal.event("tool.completed", **details, error=result.is_error, preview=preview)
        ]
        earlier, shown = view.earlier_result(view.open_calls[call.id])
        if tool and result.ran and earlier:
            reports.append(journal.event("tool.reread", **details, earlier=earlier, in_view=shown))
        holds = [self.store.blobs.hold(session.run.owner, a.data)[1] for a in result.attachments]
        first_use = tool and view.head.defers and call.name not in view.recent.tools_used
        learned = (
            [self.store.agent_stats.record_tools(session.agent.name, [call.name])]
            if first_use
            else []
        )
        journal.commit([event], reports, before=holds, after=learned)


def _brief(arguments: dict[str, Any]) -> dict[str, Any]:
    """Each long one as the start of its text."""
    texts = {n: v if isinstance(v, str) else to_json(v).decode() for n, v in arguments.items()}
    return {
        name: shorten(text, ARGUMENT_CHARS) if len(text) > ARGUMENT_CHARS else arguments[name]
        for name, text in texts.items()
    }
