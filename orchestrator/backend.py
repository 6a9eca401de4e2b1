"""The connections that a client and a worker both need: the store, Celery and the wave planner."""

from __future__ import annotations

import time
from collections.abc import Callable

from warmfront.orchestrator.waves import Waves
from warmfront.shared.celery_app import Dispatcher, create_app
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store

FIRST_CONTACT_SECONDS = 3


class Backend:
    def __init__(
        self,
        settings: Settings,
        url: str,
        queue: str,
        clock: Callable[[], float] = time.time,
        patience_seconds: float = FIRST_CONTACT_SECONDS,
    ) -> None:
        """`patience_seconds` is for the first contact, when a wrong address is the likely cause."""
        self.settings, self.queue, self.clock = settings, queue, clock
        self.store = Store(url, settings.redis_patience_seconds, clock)
        try:
            self.store.db.check_format(patience_seconds)
        except BaseException:
            self.store.close()
            raise
        self.app = create_app(self.store.db, queue, monitored=settings.redis_url is not None)
        self.dispatcher = Dispatcher(self.app)
        self.store.db.dispatch = self.dispatcher.send
        self.waves = Waves(self.store, self.dispatcher, settings, clock)

    def close(self) -> None:
        self.app.close()
        self.store.close()
