"""One call of a user's function, on a thread, with its time limit."""

from __future__ import annotations

import copy
import inspect
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from warmfront.shared.definitions.context import RunContext
from warmfront.shared.definitions.signatures import BadArguments, context_parameter_of
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.redaction import Redactor
from warmfront.shared.text import shorten
from warmfront.shared.user_code.event_loops import TICK_SECONDS, AsyncCall
from warmfront.workers.runtime.threads import POOL
from warmfront.workers.tools.execution.results import Result, refused
from warmfront.workers.tools.execution.values import text_and_attachments

ERROR_CHARS = 4_000
STUCK_CALLS = 32
"""A thread cannot be stopped, so a tool with this many left behind takes no more calls."""
LONGEST_GRACE_SECONDS = 300


class StuckCalls:
    """The calls that a worker has given up on, and that still run, by tool."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def refusal(self, tool: str) -> str | None:
        count = self._counts[tool]
        said = f"{count} earlier calls of {tool} timed out and still hang. Try again later."
        return said if count >= STUCK_CALLS else None

    def add(self, tool: str, future: Future[Any]) -> None:
        self._count(tool, 1)
        future.add_done_callback(lambda _: self._count(tool, -1))

    def _count(self, tool: str, change: int) -> None:
        with self._lock:
            self._counts[tool] += change


class Invocation:
    def __init__(
        self,
        call: ToolCall,
        tool: Tool,
        function: Callable[..., Any],
        redactor: Redactor,
        context: Callable[[], RunContext],
    ) -> None:
        self.call, self.tool = call, tool
        self._function, self._redactor = function, redactor
        self._context = context
        self._deadline = time.monotonic() + tool.timeout_seconds
        self._async_call: AsyncCall | None = None
        self._looks_for_loop = self._is_cancelled = False

    @property
    def seconds_left(self) -> float:
        """The time for which another tool blocked the event loop does not count."""
        lost = self._async_call.lost_seconds if self._async_call else 0.0
        left = self._deadline - time.monotonic()
        # While the loop is blocked the grace keeps growing, so it is looked at in tenths.
        is_spared = self._looks_for_loop or left + min(lost, LONGEST_GRACE_SECONDS) > 0
        return max(left, TICK_SECONDS * is_spared)

    def cancel(self) -> None:
        """A coroutine can be stopped. A thread can only be left behind."""
        self._is_cancelled = True
        if self._async_call:
            self._async_call.cancel()

    def run(self) -> Result:
        try:
            # A copy, so that a tool which changes its arguments cannot change the prompt.
            arguments = copy.deepcopy(self.call.input)
            if parameter := context_parameter_of(self._function):
                arguments[parameter.name] = parameter.value(self._context())
            value = self._function(**arguments)
            if inspect.iscoroutine(value):
                value = self._await(value)
            return self._result_of(value)
        except BadArguments as error:
            return refused(f"bad arguments. {error}")
        except BaseException as error:
            said = self._redactor.exception(error, ERROR_CHARS)
            return Result(shorten(said, ERROR_CHARS), is_error=True)

    def _await(self, coroutine: Any) -> Any:
        began, self._looks_for_loop = time.monotonic(), True
        self._async_call = POOL.loops.start(coroutine)
        self._deadline += time.monotonic() - began
        self._looks_for_loop = False
        if self._is_cancelled:
            self._async_call.cancel()
        return self._async_call.result()

    def _result_of(self, value: Any) -> Result:
        try:
            text, attachments = text_and_attachments(value)
        except (InvalidRequest, ValueError) as error:
            said = f"The tool ran, but its result cannot be shown. {error}"
            return Result(shorten(self._redactor.error(said), ERROR_CHARS), is_error=True)
        return Result(self._redactor.result(text), attachments=attachments)
