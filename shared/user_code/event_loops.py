"""Event loops on threads of their own: one for MCP, one for async tools, and spare ones."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any

BLOCKED_SECONDS = 1.0
TICK_SECONDS = 0.1


class EventLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._calls = 0
        self._due: float | None = None
        """When the next tick should come. None does while no call is in flight."""
        self._late_seconds = 0.0
        self._asked_at: float | None = None
        self._answered = threading.Event()
        self.thread = threading.Thread(target=self._serve, name="warmfront-async", daemon=True)
        self.thread.start()

    @property
    def stalled_seconds(self) -> float:
        """For how long, in all, it has been kept from running its calls."""
        due = self._due
        return self._late_seconds + (max(0.0, time.monotonic() - due) if due else 0.0)

    def responds(self) -> bool:
        if (asked_at := self._asked_at) is None:
            asked_at = self._asked_at = time.monotonic()
            self._answered.clear()
            self._loop.call_soon_threadsafe(self._answer)
        return self._answered.wait(max(0.0, asked_at + BLOCKED_SECONDS - time.monotonic()))

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> AsyncCall:
        call = AsyncCall(self, self._loop)

        def begin() -> None:
            self._calls += 1
            if self._due is None:
                self._tick()
            call.task = self._loop.create_task(coroutine)
            call.task.add_done_callback(end)

        def end(task: asyncio.Task[Any]) -> None:
            self._calls -= 1
            call.ended.set_result(task)

        self._loop.call_soon_threadsafe(begin)
        return call

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _answer(self) -> None:
        self._asked_at = None
        self._answered.set()

    def _tick(self) -> None:
        self._late_seconds, self._due = self.stalled_seconds, None
        if self._calls:
            self._due = time.monotonic() + TICK_SECONDS
            self._loop.call_later(TICK_SECONDS, self._tick)

    def _serve(self) -> None:
        # On leaving, the runner cancels what is left, which frees any thread that waits.
        with asyncio.Runner(loop_factory=lambda: self._loop):
            while True:
                # A tool that raises one of these stops the loop, which the other tools still need.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    return self._loop.run_forever()


class AsyncCall:
    def __init__(self, owner: EventLoop, loop: asyncio.AbstractEventLoop) -> None:
        self.task: asyncio.Task[Any] | None = None
        self.ended: Future[asyncio.Task[Any]] = Future()
        self._owner, self._loop = owner, loop
        self._stalled_before = owner.stalled_seconds

    @property
    def lost_seconds(self) -> float:
        """The time that other tools have taken from it, by blocking the loop."""
        is_blocking = self.task is not None and asyncio.current_task(self._loop) is self.task
        return 0.0 if is_blocking else self._owner.stalled_seconds - self._stalled_before

    def result(self) -> Any:
        """Waits until the task has really ended, even if it was cancelled."""
        return self.ended.result().result()

    def cancel(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lambda: self.task and self.task.cancel())


class EventLoops:
    """The first loop takes every call that it can, so that tools may keep clients between calls."""

    def __init__(self) -> None:
        self._loops: list[EventLoop] = []
        self._lock = threading.Lock()

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> AsyncCall:
        with self._lock:
            loop = next((one for one in self._loops if one.responds()), None)
            if loop is None:
                self._loops.append(loop := EventLoop())
        return loop.start(coroutine)

    def finish(self, value: Any, seconds: float) -> Any:
        """What a function returned or, if that is a coroutine, its result."""
        if inspect.iscoroutine(value):
            return self.start(asyncio.wait_for(value, seconds)).result()
        return value

    def stop(self) -> None:
        with self._lock:
            while self._loops:
                self._loops.pop().stop()
