"""One call's dealings with the shared pace: what it asks for, and what it reports back."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import AbstractContextManager

from warmfront.shared.catalogue.models import Model
from warmfront.shared.records.usage import Tokens
from warmfront.shared.store.connection import Op
from warmfront.shared.store.pace import Demand, Pace, Told
from warmfront.workers.providers.rate_limits import SlowStart, limits_in


class PacedCall:
    def __init__(self, model: Model, endpoint: str, demand: Demand, start: SlowStart) -> None:
        self.demand, self._endpoint, self._start = demand, endpoint, start
        self._counts_reads = model.provider != "anthropic"
        self._told: Told = {}
        self._told_at = time.monotonic()

    def under_way(self, *, is_urgent: bool) -> AbstractContextManager[None]:
        return self._start.trying(self, waits=not is_urgent)

    def sent(self) -> None:
        self._start.sent(self)

    def opened(self, headers: Mapping[str, str]) -> None:
        self._told, self._told_at = limits_in(headers), time.monotonic()
        self._start.taken(self)

    def step_out(self) -> None:
        self._start.leave(self)

    def report(self, tokens: Tokens | None = None) -> Op:
        """With `tokens`, of the call's end."""
        used = None
        if tokens:
            used = tokens.prompt - (0 if self._counts_reads else tokens.read), tokens.output
        age = time.monotonic() - self._told_at
        return Pace.answered(self._endpoint, self.demand, self._told, age, used)
