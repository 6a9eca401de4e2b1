"""Every Redis key and every line of Lua."""

from __future__ import annotations

import time
from collections.abc import Callable

from warmfront.shared.store.blobs import Blobs
from warmfront.shared.store.budgets import Budgets
from warmfront.shared.store.connection import Connection
from warmfront.shared.store.events import Events
from warmfront.shared.store.jobs import Jobs
from warmfront.shared.store.ledger import Ledger
from warmfront.shared.store.pipelines import Pipelines
from warmfront.shared.store.runs import Runs
from warmfront.shared.store.sessions import Sessions
from warmfront.shared.store.warmth import Warmth
from warmfront.shared.store.workers import Workers


class Store:
    """One Redis, by subject. Methods that return an `Op` do nothing until `db.run` gets it."""

    def __init__(
        self, url: str, patience_seconds: float = 60, clock: Callable[[], float] | None = None
    ) -> None:
        """With no clock, budgets go by Redis's own."""
        self.db = db = Connection(url, patience_seconds)
        self.clock = clock or time.time
        self.blobs = Blobs(db)
        self.budgets = Budgets(db, clock)
        self.events = Events(db)
        self.jobs = Jobs(db)
        self.ledger = Ledger(db)
        self.pipelines = Pipelines(db)
        self.runs = Runs(db)
        self.sessions = Sessions(db, self.jobs)
        self.warmth = Warmth(db)
        self.workers = Workers(db)

    def close(self) -> None:
        self.db.close()
