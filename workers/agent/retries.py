"""How long a run bears with a provider that fails it, and how it waits."""

from __future__ import annotations

import math
import random
import time

from warmfront.shared.errors import Failure
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.store.runs import RetryState
from warmfront.workers.agent.cancellation import Control, Halt, Pause
from warmfront.workers.providers.base import ProviderFault

FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30
LONGEST_RETRY_AFTER_SECONDS = 900
"""It holds every job back, so one wild header must not stop the deployment for a day."""
LONGEST_SLEEP_SECONDS = 600
"""In the line for a rate limit. A run that wakes without a turn takes its place again."""
STRIKES = 8
RATE_LIMIT_PATIENCE = 5
"""A rate limit says when to come back, so it is tried this many times more often."""


class Retries:
    def __init__(
        self, store: Store, settings: Settings, control: Control, *, in_pipeline: bool
    ) -> None:
        self._store, self._control, self._attempts = store, control, settings.provider_attempts
        self._patience_seconds = (
            settings.pipeline_patience_seconds if in_pipeline else settings.message_patience_seconds
        )
        before = control.lease.trouble if control.lease else RetryState()
        self._faults, self._strikes = before.faults, before.strikes
        self._since = time.monotonic() - before.seconds if before.seconds else None

    @property
    def trouble(self) -> RetryState | None:
        """To store with the run when it is parked."""
        if self._since is None:
            return None
        return RetryState(self._faults, self._strikes, max(0.001, time.monotonic() - self._since))

    def clear(self) -> None:
        self._faults, self._strikes, self._since = 0, 0, None

    def after(self, fault: ProviderFault) -> None:
        """Waits until the call may be made again. Raises `Halt` when that is no use."""
        assert self._control.lease
        self._faults += 1
        if fault.kind != "rate_limit":
            is_first = self._store.budgets.record_fault(fault.endpoint, self._control.lease.run.id)
            # Once it has failed twice between others' successes, the call is what is wrong.
            is_alone = (is_first and self._faults > 1) or self._strikes > 1
            self._strikes += is_alone or (fault.billed and fault.kind == "transient")
        times = RATE_LIMIT_PATIENCE if fault.kind == "rate_limit" else 1
        if self._faults >= self._attempts * times if self._attempts else self._strikes >= STRIKES:
            raise Halt(Failure("provider", f"{fault} ({self._faults} attempts)"))
        self._require_patience(str(fault))
        if fault.kind == "transient":
            self._control.sleep("provider", self._pause_seconds(fault))
        else:
            self.hold_all_back(fault)

    def before_moving(self, fault: ProviderFault) -> None:
        """The run goes to another model. Its patience runs on, and others still hear of it."""
        self._require_patience(str(fault))
        if fault.kind in ("overloaded", "rate_limit"):
            self.hold_all_back(fault)

    def hold_all_back(self, fault: ProviderFault) -> None:
        """It is every worker's trouble, and the next reservation waits it out."""
        store, seconds = self._store, self._pause_seconds(fault)
        lesson = [store.pace.refused(fault.endpoint, seconds)] * (fault.kind == "rate_limit")
        store.commit(store.budgets.back_off(fault.endpoint, seconds), *lesson)

    def join_line(self, model: str, refused_seconds: float) -> Pause:
        """A line that moves is no trouble, however long it is."""
        if refused_seconds:
            self._require_patience(f"{model} refuses every call, by its rate limit.")
        else:
            self._since = None
        left = self._control.seconds_left or math.inf
        return Pause("rate_limit", min(self._patience_seconds, LONGEST_SLEEP_SECONDS, left))

    def held_back(self, model: str, seconds: float) -> None:
        """Waits out a trouble that another call met."""
        self._require_patience(f"{model} is unavailable.")
        self._control.sleep("provider", seconds * random.uniform(1, 1.25))

    def _pause_seconds(self, fault: ProviderFault) -> float:
        if fault.retry_after > 0:
            return min(fault.retry_after, LONGEST_RETRY_AFTER_SECONDS)
        doubled = FIRST_BACKOFF_SECONDS * 2.0 ** min(max(0, self._faults - 1), 20)
        return min(LONGEST_BACKOFF_SECONDS, doubled) * random.uniform(0.5, 1)

    def _require_patience(self, trouble: str) -> None:
        self._since = self._since or time.monotonic()
        if time.monotonic() - self._since > self._patience_seconds:
            message = f"{trouble} (no reply in {self._patience_seconds:g} s of trying)"
            raise Halt(Failure("provider", message, {"outage": True}))
