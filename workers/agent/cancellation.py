"""How a run waits and leaves its loop, so that a cancel, a time-out or a shutdown reaches it."""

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
from warmfront.workers.runtime.threads import POOL


class Halt(Exception):
    """The run fails."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.kind)
        self.failure = failure


class MissingCode(Halt):
    """This worker lacks something that the run needs. Another worker may have it."""

    def __init__(self, message: str) -> None:
        super().__init__(Failure("configuration", message))


class Pause(Exception):
    """The run gives its slot up: for some seconds or, with none given, until it is woken."""

    def __init__(self, reason: str, seconds: float | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.seconds = seconds


class LeaseLost(Exception):
    """The run was cancelled, or another worker has it. Nothing more may be written."""


BRIEF_SECONDS = 2.0
"""A run waits this long in its slot. For longer it gives the slot up."""
T = TypeVar("T")


class Control:
    def __init__(
        self,
        lease: Lease | None = None,
        advancing: str | None = None,
        draining: Callable[[], bool] = bool,
    ) -> None:
        """`advancing` is the job, for a caller that moves a pipeline to its next wave."""
        self.lease = lease
        self.advancing, self.is_draining = advancing, draining
        self.reservations: set[str] = set()
        self.leads: tuple[str, ...] = ()
        """The heartbeat renews these, and the lease, while it knows of this control."""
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
