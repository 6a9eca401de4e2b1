"""A worker's part in moving history to the archive."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable

from warmfront.shared.errors import ArchiveUnavailable
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store
from warmfront.shared.store.mover import Policy

ARCHIVE_SECONDS = 1.0

logger = logging.getLogger("warmfront")


class Archiving:
    def __init__(self, store: Store, settings: Settings, is_stopped: Callable[[], bool]) -> None:
        self._store, self._policy, self._is_stopped = store, Policy.of(settings), is_stopped
        # A cluster's Redis may have been restored from a backup that is older than the database.
        self._has_caught_up = self._policy.is_embedded
        self._is_down, self._passed_at = False, -math.inf

    def in_turn(self) -> None:
        """One worker of a cluster at a time."""
        store = self._store
        if store.archive and store.workers.claim_chore("archive", ARCHIVE_SECONDS * 0.9):
            self._pass()

    def now(self) -> None:
        """A clock that is moved by hand asks very often, and history ages by Redis's own."""
        is_fresh = time.monotonic() - self._passed_at < self._policy.after_seconds / 100
        if self._store.archive and not is_fresh:
            self._pass()

    def _pass(self) -> None:
        self._passed_at = time.monotonic()
        try:
            if self._is_down or not self._has_caught_up:
                self._store.link.catch_up()
            if self._is_down:
                logger.warning("The archive is back.")
            self._is_down, self._has_caught_up = False, True
            self._store.mover.move_due(self._policy, self._is_stopped)
        except ArchiveUnavailable as error:
            if not self._is_down:
                logger.warning("History stays in Redis for now. %s", error)
            self._is_down = True
            self._store.link.report_failure()
