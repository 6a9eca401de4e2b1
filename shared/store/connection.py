"""The connection to Redis: batches of Lua operations, plain reads, and patience in an outage."""

from __future__ import annotations

import hashlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from importlib import resources
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgpack
import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from warmfront.shared.errors import InvalidRequest, StoreFull, StoreUnavailable
from warmfront.shared.store.keys import HOLDER_CHARS, SHARED_WITH_LUA

FORMAT = 2
"""The version of everything that is stored: keys, log events, job records and blobs."""


_FILES = (
    "prelude link subjects blobs lines slots runs jobs log sessions removal spending "
    "pace budgets batches cache explicit archive maintenance"
)
_BLOCKS = ("sessions", "batches", "cache", "explicit", "archive")
"""No other file uses their locals, of which Lua allows 200 at a time."""
_CONSTANTS = {"FORMAT": str(FORMAT), **SHARED_WITH_LUA}
_SCRIPT = "".join(f"local {name} = {value!r}\n" for name, value in _CONSTANTS.items()) + "\n".join(
    f"do\n{text}end" if name in _BLOCKS else text
    for name in _FILES.split()
    for text in [(resources.files(__package__) / "lua" / f"{name}.lua").read_text("utf-8")]
)
_SHA = hashlib.sha1(_SCRIPT.encode(), usedforsecurity=False).hexdigest()
_REFUSALS = ("REPEATED", "CONFLICT", "CLOSED", "FOREIGN", "STRANGER", "SUPERSEDED")
_PASSING = ("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED")
SOCKET_TIMEOUT_SECONDS = 10
LONGEST_SECONDS = 10**10
"""Three centuries. Lua's numbers hold such a time in milliseconds exactly."""

logger = logging.getLogger("warmfront")
pack = msgspec.msgpack.encode
T = TypeVar("T")
Op = tuple[str, dict[str, Any]]
Command = Sequence[str | bytes | float]


class Ticket(NamedTuple):
    """A Celery task that is due."""

    kind: Literal["run", "advance"]
    id: str
    queue: str
    label: str
    delay_seconds: float
    queued_ms: int = 0
    """By Redis's clock. The sweep reads it from the oldest task in the queue."""


class Refused(Exception):
    """An operation stopped its batch. The message is one word."""


class Archived(Exception):
    """An operation stopped its batch, because it needs this subject in Redis."""


def op(operation: str, /, **arguments: Any) -> Op:
    return operation, arguments


def unpack(data: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=kind)


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(min(seconds, LONGEST_SECONDS) * 1000)


def _pool_for(url: str) -> redis.ConnectionPool:
    # The errors say nothing of the URL, since what cannot be parsed is most likely its password.
    try:
        parts = urlsplit(url)
        if parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
            raise ValueError
        # Each waiting thread needs a connection, so the threads bound the pool.
        pool = redis.ConnectionPool.from_url(
            url,
            max_connections=100_000,
            protocol=2,
            socket_timeout=SOCKET_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError):
        raise InvalidRequest(
            "WARMFRONT_REDIS_URL is not a valid Redis URL. If its password holds punctuation, "
            "percent-encode it or put it in WARMFRONT_REDIS_PASSWORD."
        ) from None
    return pool


def _evaluate(arguments: list[bytes], client: Any) -> Any:
    try:
        try:
            return client.execute_command("EVALSHA", _SHA, 0, *arguments)
        except redis.exceptions.NoScriptError:
            return client.execute_command("EVAL", _SCRIPT, 0, *arguments)
    except (redis.ConnectionError, redis.TimeoutError):
        arguments[1:] = [b"repeated"]  # It may have run, and only its answer be lost.
        raise


class Connection:
    def __init__(self, url: str, patience_seconds: float) -> None:
        self.url = url
        self.dispatch: Callable[[Sequence[Ticket]], None] = lambda tickets: None
        """Sends the tasks that operations make due. Workers repair any that is not sent."""
        self.revive: Callable[[], None] = lambda: None
        """Called while Redis is unreachable."""
        self.commands: Callable[[Sequence[Command]], list[Any]] = self.send
        """As `send`, but the store makes its reads find what has moved to the archive."""
        self.restore: Callable[[str], object] = lambda subject: None
        """Brings a subject back from the archive."""
        self.waits_for_memory = False
        self.patience_seconds = patience_seconds
        self._closed = threading.Event()
        self.holder = uuid.uuid4().hex[:HOLDER_CHARS]
        """Begins the id of every lease, lock and reservation that is taken through it."""
        self.client = redis.Redis.from_pool(_pool_for(url))

    @property
    def address(self) -> str:
        """The URL without credentials."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def new_token(self) -> str:
        return self.holder + uuid.uuid4().hex

    def now(self) -> float:
        """By Redis's clock, which all machines agree on."""
        seconds, microseconds = self.patiently(lambda client: client.time())
        return float(seconds + microseconds / 1e6)

    def check_format(self, patience_seconds: float | None = None) -> None:
        """Every batch checks it, and marks a Redis that has none, so an empty one will do."""
        self.patiently(partial(_evaluate, [msgpack.packb(())]), patience_seconds)

    def server_info(self) -> dict[str, Any]:
        """Redis's INFO, which managed services allow where they forbid CONFIG. Empty if denied."""

        def ask(client: Any) -> dict[str, Any]:
            try:
                return dict(client.info())
            except redis.ResponseError:
                return {}

        return self.patiently(ask)

    def risks(self) -> list[str]:
        """The ways in which this Redis is set up to lose what it was given."""
        info, found = self.server_info(), []
        if info.get("maxmemory") and info.get("maxmemory_policy", "noeviction") != "noeviction":
            found.append("evicts keys when it is full. Set maxmemory-policy to noeviction.")
        if info.get("aof_enabled") == 0:
            found.append("loses recent work when it restarts. Set appendonly to yes.")
        return [f"Redis at {self.address} {risk}" for risk in found]

    def run(self, *ops: Op) -> list[Any]:
        """Run the operations atomically, in one round trip, and send the tasks that fall due."""
        results, tickets = self.run_holding_tickets(*ops)
        if tickets:
            self.dispatch(tickets)
        return results

    def one(self, operation: str, /, **arguments: Any) -> Any:
        return self.run((operation, arguments))[0]

    def run_holding_tickets(self, *ops: Op) -> tuple[list[Any], list[Ticket]]:
        # Redis's msgpack predates the binary type.
        arguments = [msgpack.packb(ops, use_bin_type=False)]
        try:
            results, due = msgpack.unpackb(self.patiently(partial(_evaluate, arguments)), raw=True)
        except Archived as missing:
            self.restore(str(missing))
            return self.run_holding_tickets(*ops)
        return results, [
            Ticket(kind.decode(), name.decode(), queue.decode(), label.decode(), delay / 1000, at)
            for kind, name, queue, label, delay, at in due
        ]

    def command(self, *words: str | bytes | float) -> Any:
        return self.commands([words])[0]

    def send(self, many: Sequence[Command]) -> list[Any]:
        def send(client: Any) -> list[Any]:
            if len(many) == 1:
                return [client.execute_command(*many[0])]
            pipeline = client.pipeline(transaction=False)
            for words in many:
                pipeline.execute_command(*words)
            return list(pipeline.execute())

        return self.patiently(send)

    def wait_for(self, name: str, seconds: float) -> bool:
        """Block until the signal at this key is raised, for a few seconds at most."""
        seconds = min(max(seconds, 0.01), SOCKET_TIMEOUT_SECONDS / 2)
        return self.command("BLMOVE", name, name, "LEFT", "LEFT", seconds) is not None

    def patiently(self, action: Callable[[Any], T], patience_seconds: float | None = None) -> T:
        began, pause = time.monotonic(), 0.0
        while not self._closed.is_set():
            try:
                return action(self.client)
            except redis.RedisError as error:
                problem, may_pass = self._explain(error)
                patience = self.patience_seconds if patience_seconds is None else patience_seconds
                if not may_pass or time.monotonic() >= began + patience:
                    raise problem from error
                if pause == 0.05:
                    logger.warning("%s Trying again for up to %.0f s.", problem, patience)
                if isinstance(error, redis.ReadOnlyError):
                    # After a failover, only a new connection reaches the new primary.
                    self.client.connection_pool.disconnect(inuse_connections=False)
            self.revive()
            time.sleep(pause)
            pause = min(pause * 2 or 0.05, 0.5)
        raise StoreUnavailable("The client is closed.")

    def _explain(self, error: redis.RedisError) -> tuple[Exception, bool]:
        """The error to raise, and whether waiting could end it."""
        message = str(error)
        if isinstance(error, redis.exceptions.OutOfMemoryError) or "OOM command" in message:
            full = StoreFull(
                f"Redis at {self.address} is out of memory. Nothing stored is lost: raise its "
                "maxmemory, delete old jobs, or give the workers a WARMFRONT_DATABASE_URL or "
                "WARMFRONT_RETENTION_DAYS."
            )
            return full, self.waits_for_memory
        if isinstance(error, redis.AuthenticationError):
            return StoreUnavailable(f"Redis at {self.address} refused the password."), False
        if isinstance(error, redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError):
            return StoreUnavailable(f"Cannot reach Redis at {self.address}: {message}"), True
        if message.startswith("FORMAT"):
            return StoreUnavailable(
                f"Redis at {self.address} holds format {message.split()[1]}, and this version of "
                f"Warmfront reads format {FORMAT}. Upgrade Warmfront."
            ), False
        if message.startswith("ARCHIVED"):
            return Archived(bytes.fromhex(message.split()[1]).decode()), False
        if message.startswith(_REFUSALS):
            return Refused(message.split()[0]), False
        is_passing = message.startswith(_PASSING)
        return StoreUnavailable(f"Redis at {self.address} answered: {message}"), is_passing

    def close(self) -> None:
        self._closed.set()
        self.client.close()
