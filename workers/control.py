"""How a run waits, so that a cancel, a time-out or a shutdown reaches it wherever it is."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from typing import Any, TypeVar

from warmfront.shared.errors import Failure
from warmfront.shared.store.runs import Lease
from warmfront.workers.outcomes import Halt, Pause
from warmfront.workers.threads import POOL

BRIEF_SECONDS = 2.0
"""A run waits this long in its slot. For longer it gives the slot up."""
T = TypeVar("T")


class Control:
    def __init__(self, lease: Lease | None = None, advancing: str | None = None) -> None:
        """`advancing` is the job, for a caller that moves a pipeline to its next wave."""
        self.lease = lease
        self.advancing = advancing
        self.reservations: set[str] = set()
        self.leads: tuple[str, ...] = ()
        """The keeper renews these, and the lease, while it knows of this control."""
        self._interruption: Future[Exception] = Future()
        self._timeout = lease and lease.run.timeout_seconds
        left = self._timeout - lease.elapsed_seconds if lease and self._timeout else math.inf
        self._deadline = time.monotonic() + left

    @property
    def seconds_left(self) -> float | None:
        return max(0.0, self._deadline - time.monotonic()) if self._timeout else None

    def interrupt(self, reason: Exception) -> None:
        with contextlib.suppress(InvalidStateError):
            self._interruption.set_result(reason)

    def check(self) -> None:
        if self._interruption.done():
            raise self._interruption.result()
        if self.seconds_left == 0:
            raise Halt(Failure("timeout", f"The step did not end within {self._timeout:g} s."))

    def wait(self, futures: Collection[Future[Any]], seconds: float | None = None) -> None:
        """Until one is done or the time has passed. What is done counts before an interruption."""
        limits = [limit for limit in (seconds, self.seconds_left) if limit is not None]
        longest = min([*limits, threading.TIMEOUT_MAX / 2])
        done, _ = wait([*futures, self._interruption], longest, FIRST_COMPLETED)
        if not done - {self._interruption}:
            self.check()

    def call(self, function: Callable[[], T]) -> T:
        future = POOL.submit(function)
        while not future.done():
            self.wait([future])
        return future.result()

    def sleep(self, reason: str, seconds: float) -> None:
        if seconds > BRIEF_SECONDS:
            raise Pause(reason, min(seconds, self.seconds_left or math.inf))
        self.wait((), seconds)
