"""Of the calls that share a cold prefix, one writes it and the others wait to read it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from warmfront.workers.outcomes import Pause
from warmfront.workers.work import Work

FOLLOW_SECONDS = 20
LOOK_AGAIN_SECONDS = 0.5


@contextmanager
def turn_to_call(work: Work, prefixes: Sequence[str]) -> Iterator[None]:
    """Enters once each prefix is warm, or this run's to write. On leaving, a follower leads."""
    lease, warmth = work.control.lease, work.store.warmth
    if not (lease and prefixes):
        yield
        return
    began, followed = time.monotonic(), False
    while leader := warmth.lead(prefixes, lease.token, work.runtime.clock()):
        if leader == lease.token:
            work.control.leads = tuple(prefixes)
            break
        if time.monotonic() - began > FOLLOW_SECONDS or work.runtime.draining.is_set():
            raise Pause("warm-up", 1)
        if not followed:
            work.journal.report(work.journal.event("cache.warmup"))
        warmth.follow(leader, LOOK_AGAIN_SECONDS)
        work.control.check()
        followed = True
    try:
        yield
    finally:
        if work.control.leads:
            work.control.leads = ()
            work.store.db.run(warmth.step_down(prefixes, lease.token))


def announce(work: Work, ttl_seconds_by_prefix: Mapping[str, float], at: float) -> None:
    """The response has begun, so the prefixes can be read."""
    lease, warmth, led = work.control.lease, work.store.warmth, work.control.leads
    if lease and led:
        warm = warmth.mark_warm(ttl_seconds_by_prefix, at)
        work.store.db.run(warm, warmth.step_down(led, lease.token))
        work.control.leads = ()
