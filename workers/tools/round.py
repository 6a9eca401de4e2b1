"""Runs the tool calls of one reply, side by side, and commits each result as it ends."""

from __future__ import annotations

import contextlib
import copy
import inspect
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from warmfront.monitoring.spans import in_tool_span
from warmfront.shared.log import ToolsStarted
from warmfront.shared.messages import ToolCall
from warmfront.shared.signatures import BadArguments
from warmfront.shared.text import shorten
from warmfront.shared.tools import Tool
from warmfront.workers.context.recent import real_call
from warmfront.workers.outcomes import Pause
from warmfront.workers.threads import POOL
from warmfront.workers.tools.gate import UNKNOWN_OUTCOME, admit, guide_is_shown
from warmfront.workers.tools.results import Result, ended, refused, result_of
from warmfront.workers.tools.toolbox import Toolbox
from warmfront.workers.work import Work

ERROR_CHARS = 4_000


class _Running(NamedTuple):
    call: ToolCall
    tool: Tool
    deadline: float
    coroutines: list[Future[Any]]


class ToolRound:
    def __init__(self, work: Work, toolbox: Toolbox) -> None:
        self._work = work
        self._toolbox = toolbox
        self._running: dict[Future[Result], _Running] = {}

    def run(self) -> None:
        """Raises `Pause` if, when all else has ended, a call still waits for someone."""
        admitted: list[tuple[ToolCall, Tool]] = []
        waiting_for = None
        for call in map(real_call, list(self._work.view.open_calls.values())):
            verdict = admit(self._work, self._toolbox, call)
            if isinstance(verdict, Tool):
                admitted.append((call, verdict))
            elif isinstance(verdict, Result):
                self._commit(call, verdict)
            else:
                waiting_for = verdict
        try:
            while admitted or self._running:
                admitted = self._start(admitted)
                self._collect()
        finally:
            for running in self._running.values():
                _cancel(running)
        if waiting_for:
            raise Pause(waiting_for)

    def abandon(self) -> None:
        """Answer the calls that an earlier turn left open, so that the session can go on."""
        view = self._work.view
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
            journal = self._work.journal
            reports = [journal.event("tool.started", tool=c.name, call=c.id) for c, _ in starting]
            journal.commit([ToolsStarted(tuple(call.id for call, _ in starting))], reports)
        for call, tool in starting:
            running = _Running(call, tool, time.monotonic() + tool.timeout_seconds, [])
            invoke = partial(_invoke, self._toolbox.function(tool), running)
            settings, run = self._work.runtime.settings, self._work.run
            future = POOL.submit(in_tool_span(settings, run, call.name, call.id, invoke))
            self._running[future] = running
        return later

    def _collect(self) -> None:
        soonest = min(running.deadline for running in self._running.values())
        self._work.control.wait(self._running, max(0.0, soonest - time.monotonic()))
        for future, running in list(self._running.items()):
            if future.done():
                result = future.result()
            elif time.monotonic() >= running.deadline:
                _cancel(running)
                seconds = running.tool.timeout_seconds
                result = Result(f"Timed out after {seconds:g} s. It may still take effect.", True)
            else:
                continue
            del self._running[future]
            self._commit(running.call, result)

    def _commit(self, call: ToolCall, result: Result) -> None:
        work, view, journal = self._work, self._work.view, self._work.journal
        definition = view.head.tools.get(call.name)
        tool = self._toolbox.known(call.name)
        may_learn = tool is not None and not self._toolbox.refusal(tool)
        lacks_guide = definition and definition.guide and not guide_is_shown(view, call.name)
        guided = definition if may_learn and lacks_guide else None
        event = ended(call.id, result, view, work.agent.context, tool, guided)

        details = {"tool": shorten(call.name, 64), "call": call.id, "ref": view.length}
        reports = [journal.event("tool.completed", **details, error=result.is_error)]
        earlier, shown = view.earlier_result(call)
        if tool and result.ran and earlier:
            reports.append(journal.event("tool.reread", **details, earlier=earlier, in_view=shown))
        holds = [work.store.blobs.hold(work.run.owner, a.data)[1] for a in result.attachments]
        first_use = tool and view.head.defers and call.name not in view.recent.tools_used
        learned = (
            [work.store.warmth.record_tools(work.agent.name, [call.name])] if first_use else []
        )
        journal.commit([event], reports, before=holds, after=learned)


def _invoke(function: Callable[..., Any], running: _Running) -> Result:
    try:
        # A copy, so that a tool which changes its arguments cannot change the prompt.
        value = function(**copy.deepcopy(running.call.input))
        if inspect.iscoroutine(value):
            running.coroutines.append(POOL.submit_coroutine(value))
            value = running.coroutines[0].result()
        return result_of(value)
    except BadArguments as error:
        return refused(f"bad arguments. {error}")
    except BaseException as error:
        said = type(error).__name__
        with contextlib.suppress(Exception):  # Its __str__ is the user's code too.
            said += f": {error}"
        return Result(shorten(said, ERROR_CHARS), is_error=True)


def _cancel(running: _Running) -> None:
    """A coroutine can be stopped. A thread can only be left behind."""
    for coroutine in running.coroutines:
        coroutine.cancel()
