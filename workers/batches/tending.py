"""A worker's timed work on batches."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial

from warmfront.shared.catalogue import Catalogue
from warmfront.shared.store import Store
from warmfront.shared.store.batches import Batch
from warmfront.shared.store.connection import Refused
from warmfront.workers.batches.intervals import Intervals
from warmfront.workers.batches.lifecycle import Visit
from warmfront.workers.providers.base import Api
from warmfront.workers.providers.provider import Provider
from warmfront.workers.runtime.threads import POOL

AT_ONCE = 2
"""Each may have all of a batch's requests in memory."""


@dataclass
class BatchTender:
    store: Store
    providers: Mapping[str, Provider[Api]]
    catalogue: Catalogue
    queue: str
    worker: str
    intervals: Intervals
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def tend(self, is_leaving: Callable[[], bool] = bool) -> None:
        """All that is due. A visit that fails does not keep the others from theirs."""
        accounts = {name: provider.account for name, provider in self.providers.items()}
        take = partial(self.store.batches.take, self.queue, self.worker, accounts, AT_ONCE)
        visits: list[Future[None]] = []
        with self._lock:
            began = self.store.clock()
            while not is_leaving() and (taken := take(began)):
                visits += wait([POOL.submit(partial(self._visit, batch)) for batch in taken]).done
        for visit in visits:
            visit.result()

    def finish(self, *, is_last: bool) -> None:
        """Lets a creation in progress end. With no worker to follow, it sends what has gathered."""
        if is_last:
            self.store.batches.hurry_gathering(self.intervals.gathering)
        self.tend(lambda: not is_last)

    def _visit(self, batch: Batch) -> None:
        store, seconds = self.store, self.intervals.poll
        try:
            with contextlib.suppress(Refused):  # This worker was taken for dead.
                provider = self.providers[batch.spec.provider]
                visit = Visit(batch, store, provider, self.catalogue, self.worker, self.intervals)
                seconds = visit.make()
        finally:
            store.batches.release(batch.id, self.worker, store.clock() + seconds)
