"""Every Redis key and every line of Lua."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from warmfront.shared.archive import Archive
from warmfront.shared.store.agent_stats import AgentStats
from warmfront.shared.store.batches import Batches
from warmfront.shared.store.blobs import Blobs
from warmfront.shared.store.browse import Browser
from warmfront.shared.store.budgets import Budgets
from warmfront.shared.store.connection import Connection, Op
from warmfront.shared.store.events import Events
from warmfront.shared.store.explicit_caches import ExplicitCaches
from warmfront.shared.store.history import History
from warmfront.shared.store.jobs import Jobs
from warmfront.shared.store.ledger import Ledger
from warmfront.shared.store.link import Link
from warmfront.shared.store.mover import Mover
from warmfront.shared.store.pace import Pace
from warmfront.shared.store.prefix_cache import PrefixCache
from warmfront.shared.store.runs import Runs
from warmfront.shared.store.sessions import Sessions
from warmfront.shared.store.spending import SpendingBook
from warmfront.shared.store.tier_stats import TierStats
from warmfront.shared.store.watcher import Watcher
from warmfront.shared.store.wave_lock import WaveLocks
from warmfront.shared.store.workers import Workers


class Store:
    """One Redis, by subject. Methods that return an `Op` do nothing until `commit` gets it."""

    def __init__(
        self,
        url: str,
        patience_seconds: float = 60,
        clock: Callable[[], float] | None = None,
        archive: Archive | None = None,
    ) -> None:
        """With no clock, budgets go by Redis's own."""
        self.db = db = Connection(url, patience_seconds)
        self.clock = clock or time.time
        self.now, self.new_token, self.server_info = db.now, db.new_token, db.server_info
        self.archive, self.link = archive, Link(db, archive)
        self.spending = SpendingBook(db, self.link, self.clock)
        self.history = history = History(db, self.link)
        db.commands, db.restore, self.lists = history.read, history.restore, history.lists
        self.blobs = Blobs(history)
        self.budgets = Budgets(db, clock)
        self.pace = Pace(db)
        self.batches, self.tier_stats = Batches(db, self.clock), TierStats(db)
        self.events = Events(db)
        self.jobs = Jobs(db, history)
        self.ledger = Ledger(db)
        self.wave_locks = WaveLocks(db)
        self.runs = Runs(db)
        self.sessions = Sessions(db, self.jobs, history)
        self.mover = Mover(db, history, self.spending, self.sessions)
        self.prefix_cache = PrefixCache(db, history)
        self.agent_stats = AgentStats(db)
        self.browser = Browser(db, self.lists)
        self.watcher = Watcher(db)
        self.workers = Workers(db)

    def commit(self, *ops: Op) -> list[Any]:
        """Runs the operations atomically, and sends the tasks that they make due."""
        return self.db.run(*ops)

    def explicit_caches(self, account: str) -> ExplicitCaches:
        return ExplicitCaches(self.db, account, self.clock)

    def close(self) -> None:
        self.db.close()
        if self.archive:
            self.archive.close()
