"""The SQL database that history moves to. `shared/store` decides what moves, and when."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warmfront.shared.archive.database import Database
    from warmfront.shared.settings import Settings

FILE_NAME = "archive.sqlite3"


class Archive:
    """Where the database is. SQLAlchemy is slow to import, so it is loaded on first use."""

    def __init__(self, place: str | Path, password: str | None = None) -> None:
        """`place` is an SQLAlchemy URL, or SQLite's file."""
        self._place, self._password = place, password
        self._lock = threading.Lock()
        self._opened: dict[int, Database] = {}
        """By process, since a forked child must not use its parent's connections."""

    @classmethod
    def of(cls, settings: Settings) -> Archive | None:
        url, password = settings.database_url, settings.database_password
        if url and url.get_secret_value() == "off":
            return None
        if url:
            return cls(url.get_secret_value(), password.get_secret_value() if password else None)
        return None if settings.redis_url else cls(settings.home.expanduser().resolve() / FILE_NAME)

    @property
    def may_hold_history(self) -> bool:
        return not isinstance(self._place, Path) or self._place.exists()

    @property
    def database(self) -> Database:
        from warmfront.shared.archive.database import Database

        with self._lock:
            if os.getpid() not in self._opened:
                self._opened[os.getpid()] = Database(self._place, self._password)
            return self._opened[os.getpid()]

    def close(self) -> None:
        if database := self._opened.get(os.getpid()):
            database.close()
