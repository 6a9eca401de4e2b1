"""Runs the tool calls of one reply, side by side, and commits each result as it ends."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass, field

from warmfront.monitoring.spans import in_tool_span
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.records.session_log import ToolsStarted
from warmfront.shared.redaction import Redactor
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.text import shorten
from warmfront.workers.agent.cancellation import Control, Pause
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.context.recent import real_call
from warmfront.workers.runtime.threads import POOL
from warmfront.workers.tools.execution.gate import UNKNOWN_OUTCOME, Gate, guide_is_shown
from warmfront.workers.tools.execution.invocation import Invocation, StuckCalls
from warmfront.workers.tools.execution.results import Result, ended, refused
from warmfront.workers.tools.execution.toolbox import Toolbox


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
    _running: dict[Future[Result], Invocation] = field(default_factory=dict)

    def run(self) -> None:
        """Raises `Pause` if, when all else has ended, a call still waits for someone."""
        admitted: list[tuple[ToolCall, Tool]] = []
        waiting_for, write_waits = None, False
        for sent in map(real_call, list(self.session.view.open_calls.values())):
            call = self.toolbox.mended(sent)
            verdict = self.gate.admit(call)
            if isinstance(verdict, Tool):
                # It must not overtake an earlier write that waits for a person.
                if not (write_waits and verdict.kind == "file_write"):
                    admitted.append((call, verdict))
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

    def _start(self, admitted: list[tuple[ToolCall, Tool]]) -> list[tuple[ToolCall, Tool]]:
        """Writes to files go one at a time, in order, since two may change the same file."""
        writing = any(running.tool.kind == "file_write" for running in self._running.values())
        starting: list[tuple[ToolCall, Tool]] = []
        later: list[tuple[ToolCall, Tool]] = []
        for call, tool in admitted:
            (later if writing and tool.kind == "file_write" else starting).append((call, tool))
            writing = writing or tool.kind == "file_write"
        if starting:
            journal = self.session.journal
            reports = [journal.event("tool.started", tool=c.name, call=c.id) for c, _ in starting]
            journal.commit([ToolsStarted(tuple(call.id for call, _ in starting))], reports)
        for call, tool in starting:
            function = self.toolbox.function(tool)
            running = Invocation(call, tool, function, self.redactor)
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
            self._commit(running.call, result)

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

        details = {"tool": shorten(call.name, 64), "call": call.id, "ref": view.length}
        reports = [journal.event("tool.completed", **details, error=result.is_error)]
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
