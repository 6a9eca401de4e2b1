"""Threads for work that may have to be abandoned: provider calls and tools."""

from __future__ import annotations

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

IDLE_SECONDS = 30
T = TypeVar("T")


class DaemonPool:
    """Grows on demand. Unlike the standard pool, a hung tool cannot keep the process alive."""

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._work.put((future, function))
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="warmfront-call", daemon=True).start()
        return future

    def submit_coroutine(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """All coroutines share one loop, so async tools can keep clients between calls."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                serve = self._loop.run_forever
                threading.Thread(target=serve, name="warmfront-async", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                self._run(*self._work.get(timeout=IDLE_SECONDS))
                self._idle.release()
                continue
            if self._idle.acquire(blocking=False):
                return

    @staticmethod
    def _run(future: Future[T], function: Callable[[], T]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)


POOL = DaemonPool()
