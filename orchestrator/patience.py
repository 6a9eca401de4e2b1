"""One wait for a job: its time limit, and the warning that it gives once."""

from __future__ import annotations

import asyncio
import logging
import math
import time

from warmfront.orchestrator.custody import Custody
from warmfront.shared.errors import WaitTimeout

LOOK_UP_SECONDS = 2.0
FIRST_PAUSE_SECONDS = 0.005
LONGEST_PAUSE_SECONDS = 0.25

logger = logging.getLogger("warmfront")


class Patience:
    def __init__(self, custody: Custody, timeout: float | None) -> None:
        self._custody, self._timeout, self._warned = custody, timeout, False
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._look_at = min(self._deadline, time.monotonic() + LOOK_UP_SECONDS)
        self._pause = FIRST_PAUSE_SECONDS

    @property
    def is_due(self) -> bool:
        """Whether it is time for `nothing_came`."""
        return time.monotonic() >= self._look_at

    def next_wait(self) -> float:
        return max(0.001, self._look_at - time.monotonic())

    async def pause(self, *, afresh: bool = False) -> None:
        """Between two polls, for longer while nothing happens."""
        longer = min(self._pause * 1.3, LONGEST_PAUSE_SECONDS)
        self._pause = FIRST_PAUSE_SECONDS if afresh else longer
        await asyncio.sleep(min(self._pause, self.next_wait()))

    def nothing_came(self) -> str | None:
        """Raises `WaitTimeout` when time is up. Returns the news that the job has no worker."""
        custody = self._custody
        custody.stop_if_overdue()
        missing, now = custody.missing_worker(), time.monotonic()
        if now > self._look_at + LOOK_UP_SECONDS:
            missing = None  # Redis may have been away, and the workers need a moment to return.
        self._look_at = min(self._deadline, now + LOOK_UP_SECONDS)
        if now >= self._deadline and (record := custody.record()).ended_at is None:
            state = f"Job {custody.job} is still {record.status} after {self._timeout:g} s."
            raise WaitTimeout(f"{state} {missing or ''}".strip())
        news, self._warned = None if self._warned else missing, bool(missing)
        if news:
            logger.warning("%s", news)
        return news
