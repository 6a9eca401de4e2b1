"""The connections that a client and a worker both need: the store, Celery and the wave planner."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable

from warmfront.orchestrator.pipeline.advance import Waves
from warmfront.shared.archive import Archive
from warmfront.shared.celery.app import create_app
from warmfront.shared.celery.dispatcher import Dispatcher
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.store.migrations import migrate
from warmfront.shared.text import digest

FIRST_CONTACT_SECONDS = 3


class Backend:
    def __init__(
        self,
        settings: Settings,
        url: str,
        queue: str,
        clock: Callable[[], float] | None = None,
        patience_seconds: float = FIRST_CONTACT_SECONDS,
    ) -> None:
        """`patience_seconds` is for the first contact, when a wrong address is the likely cause."""
        self.settings, self.queue, self.clock = settings, queue, clock or time.time
        self.owner = settings.queue if settings.redis_url else f"{settings.queue} {_program()}"
        """Whose history this is. Scripts that share a home each have their own."""
        self.store = Store(url, settings.redis_patience_seconds, clock, Archive.of(settings))
        try:
            migrate(self.store.db, patience_seconds)
            self.store.link.recover()
        except BaseException:
            self.store.close()
            raise
        self.app = create_app(self.store.db, queue, monitored=settings.redis_url is not None)
        self.dispatcher = Dispatcher(self.app)
        self.store.db.dispatch = self.dispatcher.send
        self.waves = Waves(self.store, self.dispatcher, settings, self.clock)

    def close(self) -> None:
        self.app.close()
        self.store.close()


def _program() -> str:
    """The script that is running or, where that is a tool of this environment, its folder."""
    script = os.path.abspath(getattr(sys.modules["__main__"], "__file__", None) or sys.prefix)
    is_tool = script.startswith(sys.prefix) or script.endswith("__main__.py")
    return digest(os.fsencode(os.getcwd() if is_tool else script))[:16]
