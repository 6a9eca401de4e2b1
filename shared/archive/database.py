"""The connection to SQLite or PostgreSQL: its settings, its tables' revision and its errors."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc
from sqlalchemy.dialects import postgresql, sqlite

from warmfront.shared.archive import tables
from warmfront.shared.errors import ArchiveUnavailable, InvalidRequest

CONNECT_SECONDS = 3
LOCK_SECONDS = 30
"""How long a writer waits for another. PostgreSQL ends one that is silent for twice as long."""
MIGRATION_LOCK = 0x5741524D
_SQLITE = ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON")
_POSTGRESQL_WRITER = (
    f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'; SET LOCAL synchronous_commit = on; "
    f"SET LOCAL idle_in_transaction_session_timeout = '{2 * LOCK_SECONDS}s'"
)


class Database:
    def __init__(self, place: str | Path, password: str | None) -> None:
        url = _url_of(place, password)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.address = url.set(query={}).render_as_string(hide_password=True)
        """Without its password."""
        self._file = Path(url.database or "") if self.is_sqlite else None
        self._engine = _sqlite(url) if self.is_sqlite else _postgresql(url)
        self._identity: str | None = None
        self._silent_until, self._trouble = 0.0, ""

    @property
    def identity(self) -> str:
        """Tells this database, and its backups, from any other. The first use makes its tables."""
        if (identity := self._identity) is None:
            with self._connected() as connection:
                if self._revision(connection) != tables.REVISION:
                    self._upgrade(connection)
                found = connection.execute(sa.select(tables.state.c.identity))
                identity = self._identity = found.scalar_one()
        return identity

    @property
    def version(self) -> int:
        """How many times it has been written."""
        with self.reading() as connection:
            return int(connection.execute(sa.select(tables.state.c.version)).scalar_one())

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        _ = self.identity
        with self._connected() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[tuple[sa.Connection, int]]:
        """One writer at a time, with the version that it makes. It is on disk when this ends."""
        _, state = self.identity, tables.state
        with self._connected() as connection, connection.begin():
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else _POSTGRESQL_WRITER)
            connection.execute(sa.update(state).values(version=state.c.version + 1))
            self._revision(connection)  # A later release may have changed the tables meanwhile.
            self._identity, version = connection.execute(sa.select(state)).one()
            yield connection, version

    def close(self) -> None:
        self._engine.dispose()

    def _revision(self, connection: sa.Connection) -> str | None:
        if not sa.inspect(connection).has_table(tables.VERSION_TABLE):
            return None
        found = connection.scalar(sa.text(f"SELECT version_num FROM {tables.VERSION_TABLE}"))
        if found and int(found) > int(tables.REVISION):
            raise ArchiveUnavailable(
                f"The archive at {self.address} has revision {found} of the tables, and this "
                f"version of Warmfront knows revision {tables.REVISION}. Upgrade Warmfront."
            )
        return str(found)

    def _upgrade(self, connection: sa.Connection) -> None:
        from warmfront.shared.archive.migrations import upgrade

        lock = f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"
        connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else lock)
        upgrade(connection)
        connection.commit()

    @contextmanager
    def _connected(self) -> Iterator[sa.Connection]:
        began = time.monotonic()
        if began < self._silent_until:
            raise ArchiveUnavailable(self._trouble)
        with self._explained():
            try:
                if self._file and not self._file.exists():
                    self._file.touch(0o600)
                connection = self._engine.connect()
            except exc.OperationalError as error:
                # A host that does not answer must not cost each caller the whole wait.
                if (now := time.monotonic()) > began + 1:
                    self._silent_until, self._trouble = now + CONNECT_SECONDS, self._problem(error)
                raise
            with connection:
                yield connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, exc.InvalidRequestError, OSError) as error:
            self._identity = None  # What answers next may be another database.
            raise ArchiveUnavailable(self._problem(error)) from None

    def _problem(self, error: Exception) -> str:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0].rstrip(".")
        return (
            f"The archive at {self.address} is unavailable: {cause}. Live work goes on, and old "
            "work can be read when the database is back."
        )


def insert(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """One that can say what to do on a conflict."""
    is_sqlite = connection.dialect.name == "sqlite"
    return sqlite.insert(table) if is_sqlite else postgresql.insert(table)


def _url_of(place: str | Path, password: str | None) -> sa.URL:
    if isinstance(place, Path):
        return sa.URL.create("sqlite", database=str(place))
    try:
        url = sa.make_url(place)
        if "@" in f"{url.host}{url.database}" and url.get_backend_name() != "sqlite":
            raise ValueError
    except (exc.ArgumentError, ValueError):
        # The error says nothing of the URL, since what cannot be parsed is most likely a password.
        raise InvalidRequest(
            "WARMFRONT_DATABASE_URL is not a valid URL. If its password holds punctuation, "
            "percent-encode it or put it in WARMFRONT_DATABASE_PASSWORD."
        ) from None
    if url.get_backend_name() != "sqlite":
        return url.set(drivername="postgresql+psycopg", password=password)
    if url.database in (None, "", ":memory:"):
        raise InvalidRequest("WARMFRONT_DATABASE_URL must name a file: sqlite:////path/to/file")
    return url.set(drivername="sqlite")


def _sqlite(url: sa.URL) -> sa.Engine:
    options = {"timeout": LOCK_SECONDS}
    engine = sa.create_engine(url, connect_args=options, max_overflow=-1, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, record: object) -> None:
        for pragma in _SQLITE:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    defaults = {
        "connect_timeout": CONNECT_SECONDS,
        "tcp_user_timeout": 10_000,
        "keepalives_idle": 10,
        "application_name": "warmfront",
        "client_encoding": "utf8",
    }
    options = {name: value for name, value in defaults.items() if name not in url.query}
    engine = sa.create_engine(url, connect_args=options, hide_parameters=True)
    sa.event.listen(engine, "checkout", _ping)
    return engine


def _ping(connection: Any, *pool: object) -> None:
    """SQLAlchemy's own ping has no time limit, so a frozen server would hang its caller."""
    server = connection.pgconn
    try:
        server.send_query(b"")
        answered = wait([server.socket], CONNECT_SECONDS)
        is_alive = bool(answered) and len(list(iter(server.get_result, None))) == 1
    except connection.Error as error:
        raise exc.DisconnectionError from error
    if not is_alive or server.status:
        raise exc.DisconnectionError
