"""A worker's background threads: renewal, repair, timed work and retention."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial

from warmfront.shared.catalogue import DAY_SECONDS
from warmfront.shared.errors import ArchiveUnavailable, WarmfrontError
from warmfront.shared.store.watchdog import Watchdog
from warmfront.workers.agent.cancellation import Pause
from warmfront.workers.runtime.archiving import ARCHIVE_SECONDS, Archiving
from warmfront.workers.runtime.services import Services
from warmfront.workers.runtime.threads import POOL
from warmfront.workers.runtime.wiring import keep_alive
from warmfront.workers.tasks import log_unexpected

RENEW_SECONDS = 0.5
SWEEP_SECONDS = 0.25
TIMERS_SECONDS = 1.0
PACK_SECONDS = 2.0
RETENTION_SECONDS = 10.0
TIMERS_AT_ONCE = 50
DELETIONS_AT_ONCE = 200

logger = logging.getLogger("warmfront")


class Maintenance:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._stopped = threading.Event()
        self._archiving = Archiving(services.store, services.settings, self._stopped.is_set)
        self._threads: list[threading.Thread] = []
        self._watchdog: Watchdog | None = None
        self.renewed_at = 0.0
        """When Redis last confirmed this worker's leases, by the monotonic clock."""

    def start(self, *others: Callable[[], None]) -> None:
        """`others` are done as often as the sweep."""
        services = self._services
        self._watchdog = services.store.workers.start_watchdog(
            services.queue, services.heartbeat.name, services.settings.blocked_seconds
        )
        self._renew()
        chores = [(self._renew, RENEW_SECONDS), (services.store.events.pack_ended, PACK_SECONDS)]
        chores.append((self._archiving.in_turn, ARCHIVE_SECONDS))
        chores += [(chore, SWEEP_SECONDS) for chore in (self._sweep, *others)]
        # On a clock of the user's, the user says when time has passed.
        if self._services.clock is time.time:
            chores.append((self._run_timers, TIMERS_SECONDS))
            chores.append(
                (self._tend_batches, min(TIMERS_SECONDS, services.batches.intervals.quiet))
            )
            chores.append((partial(self._release_caches, periodic=True), TIMERS_SECONDS))
        repeats: list[Callable[[], None]] = [partial(self._repeat, *chore) for chore in chores]
        for repeat in [*repeats, self._keep_forgetting]:
            self._threads.append(threading.Thread(target=repeat, name="warmfront", daemon=True))
            self._threads[-1].start()

    def drain(self, seconds: float) -> None:
        """Hand every run over: at its next step or, when time is up, wherever it is."""
        services = self._services
        services.draining.set()
        give_up = time.monotonic() + seconds
        try:
            services.heartbeat.wait_until_idle(seconds)
            finish = partial(services.batches.finish, is_last=not services.settings.redis_url)
            wait([POOL.submit(partial(_guarded, finish))], max(0, give_up - time.monotonic()))
        finally:
            services.store.db.patience_seconds = 0  # An outage must not outlast the grace period.
            services.heartbeat.interrupt_all(lambda: Pause("handover", 0))
            services.heartbeat.wait_until_idle(2)

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(1)
        if self._watchdog:
            self._watchdog.close()

    def run_due(self) -> None:
        self._run_timers()
        _guarded(self._tend_batches)
        self._release_caches(periodic=False)
        self._archiving.now()

    def _tend_batches(self) -> None:
        self._services.batches.tend(self._services.draining.is_set)

    def _release_caches(self, *, periodic: bool) -> None:
        for provider in self._services.providers.values():
            provider.release_caches(periodic=periodic)

    def _run_timers(self) -> None:
        services = self._services
        take = partial(
            services.store.prefix_cache.take_timers, services.queue, limit=TIMERS_AT_ONCE
        )
        while not services.draining.is_set() and (sessions := take(services.clock())):
            wait(
                [POOL.submit(partial(_guarded, partial(keep_alive, services, s))) for s in sessions]
            )

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        while not self._stopped.wait(seconds):
            _guarded(chore)

    def _keep_forgetting(self) -> None:
        _guarded(self._forget_old_history)  # A script may end before the first interval does.
        self._repeat(self._forget_old_history, RETENTION_SECONDS)

    def _renew(self) -> None:
        services = self._services
        services.heartbeat.renew(0 if services.draining.is_set() else services.settings.concurrency)
        if self._watchdog:
            self._watchdog.beat()
        self.renewed_at = time.monotonic()

    def _sweep(self) -> None:
        store = self._services.store
        for job in store.workers.sweep(self._services.queue):
            store.jobs.stop_if_overdue(job)

    def _forget_old_history(self) -> None:
        store, days = self._services.store, self._services.settings.retention_days
        claim_chore = partial(store.workers.claim_chore, every_seconds=RETENTION_SECONDS * 0.9)
        if claim_chore("idle-budgets"):
            store.budgets.forget_idle(store.now() - 2 * DAY_SECONDS)
            if not (store.archive or store.link.is_made):
                store.spending.forget_old()
        for owner in self._services.owners:
            if days is not None and claim_chore(f"retention:{owner}"):
                self._delete_history(owner, store.now() - days * DAY_SECONDS)

    def _delete_history(self, owner: str, before: float) -> None:
        store = self._services.store
        while not self._stopped.is_set():
            jobs = store.jobs.ended_before(owner, before, DELETIONS_AT_ONCE)
            if all(left == b"running" for left in list(map(store.jobs.delete_from_redis, jobs))):
                break
        for session in store.sessions.idle_since(owner, before, 10 * DELETIONS_AT_ONCE):
            store.sessions.delete_if_jobless(session)
        # The archive's own upkeep reports an outage.
        with contextlib.suppress(ArchiveUnavailable):
            store.history.erasure.finish()
            store.history.erasure.expire(owner, before, self._stopped.is_set)


def _guarded(chore: Callable[[], None]) -> None:
    try:
        chore()
    except WarmfrontError as error:
        logger.warning("Background work failed: %s", error)
    except Exception as error:
        log_unexpected(error, "background work")
