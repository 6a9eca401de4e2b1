"""Threads for work that may have to be abandoned: provider calls and tools."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from warmfront.shared.user_code.event_loops import EventLoops

IDLE_SECONDS = 30
T = TypeVar("T")
_Task = tuple[Future[Any], Callable[[], Any]]


class DaemonPool:
    """Grows on demand. Unlike the standard pool, a hung tool cannot keep the process alive."""

    def __init__(self) -> None:
        self._begin()
        os.register_at_fork(after_in_child=self._begin)  # A child has none of the threads.

    def _begin(self) -> None:
        self._work: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._lock = threading.Lock()
        self.loops = EventLoops()
        self._workers = 0

    def enter(self) -> None:
        with self._lock:
            self._workers += 1

    def leave(self) -> None:
        """When the last worker of the process has left, each thread ends once it is idle."""
        with self._lock:
            self._workers -= 1
            if self._workers:
                return
            while self._idle.acquire(blocking=False):
                self._work.put(None)
            self.loops.stop()

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._work.put((future, function))
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="warmfront-call", daemon=True).start()
        return future

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        try:
            task = self._work.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            return not self._idle.acquire(blocking=False)
        if task is None:
            return False
        _run(*task)
        with self._lock:
            if self._workers:
                self._idle.release()
            return self._workers > 0


def _run(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


POOL = DaemonPool()
