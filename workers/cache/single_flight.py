"""Of the calls that share a cold prefix, one writes it and the others wait to read it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from warmfront.shared.store import Store
from warmfront.workers.agent.cancellation import Control, Pause
from warmfront.workers.agent.journal import Journal

FOLLOW_SECONDS = 20
LOOK_AGAIN_SECONDS = 0.5


@dataclass(frozen=True)
class SingleFlight:
    store: Store
    journal: Journal
    control: Control

    @contextmanager
    def gate(self, prefixes: Sequence[str]) -> Iterator[None]:
        """Enters once each prefix is warm, or this run's to write. On leaving, a follower leads."""
        lease, store = self.control.lease, self.store
        if not (lease and prefixes):
            yield
            return
        began, followed = time.monotonic(), False
        while leader := store.prefix_cache.lead(prefixes, lease.token, store.clock()):
            if leader == lease.token:
                self.control.leads = tuple(prefixes)
                break
            if time.monotonic() - began > FOLLOW_SECONDS or self.control.is_draining():
                raise Pause("warm-up", 1)
            if not followed:
                self.journal.report(self.journal.event("cache.warmup"))
            store.prefix_cache.follow(leader, LOOK_AGAIN_SECONDS)
            self.control.check()
            followed = True
        try:
            yield
        finally:
            if self.control.leads:
                self.control.leads = ()
                self.store.commit(store.prefix_cache.step_down(prefixes, lease.token))

    def announce(self, ttl_seconds_by_prefix: Mapping[str, float], at: float) -> None:
        """The response has begun, so the prefixes can be read."""
        lease, store, led = self.control.lease, self.store, self.control.leads
        if lease and led:
            warm = store.prefix_cache.mark_warm(ttl_seconds_by_prefix, at)
            self.store.commit(warm, store.prefix_cache.step_down(led, lease.token))
            self.control.leads = ()
