"""Jobs whose embedded script has ended. No worker will come for them until they are resumed."""

from __future__ import annotations

from collections.abc import Iterable

from warmfront.shared.store import Store
from warmfront.shared.store.jobs import JobRecord
from warmfront.shared.store.workers import is_private


def stopped_among(store: Store, jobs: Iterable[JobRecord]) -> set[str]:
    unfinished = [job for job in jobs if job.ended_at is None and is_private(job.queue)]
    dead = {queue for queue in {job.queue for job in unfinished} if not store.workers.live(queue)}
    return {job.id for job in unfinished if job.queue in dead}
