"""Alembic's revisions. The first process that opens an older database applies them."""

from __future__ import annotations

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

_alembic = threading.Lock()  # Its context is a global.


def upgrade(connection: Connection) -> None:
    """Inside the connection's transaction, so a crash leaves the tables as they were."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _alembic:
        command.upgrade(config, "head")
