"""Listens, says where, and stops on Ctrl-C or SIGTERM."""

from __future__ import annotations

import signal
import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from warmfront.orchestrator.dashboard.app import create_app
from warmfront.orchestrator.dashboard.guard import TOKEN_VARIABLE, Guard
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.hosts import is_loopback
from warmfront.shared.settings import Settings
from warmfront.shared.store import Store


def serve(
    store: Store,
    *,
    host: str = "127.0.0.1",
    port: int = 8484,
    token: str | None = None,
    open_browser: bool = False,
    queue: str = "warmfront",
) -> None:
    """Blocks until Ctrl-C or SIGTERM. The token defaults to `WARMFRONT_DASHBOARD_TOKEN`.

    Port 0 takes any free port. `queue` is listed even while it has no jobs.
    """
    stopping = threading.Event()
    with (
        _stopped_by_signals(stopping),
        running(store, host=host, port=port, token=token, queue=queue) as url,
    ):
        print(f"Dashboard at {url} (Ctrl-C stops it)", flush=True)
        if open_browser:
            # A terminal browser would not return.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        while not stopping.wait(0.5):
            pass


@contextmanager
def running(
    store: Store,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    token: str | None = None,
    queue: str = "warmfront",
) -> Iterator[str]:
    """Serves from a thread while the block runs, and gives the address."""
    stated = Settings.load().dashboard_token
    token = (token or (stated.get_secret_value() if stated else "")).strip() or None
    if not (token or is_loopback(host)):
        raise InvalidRequest(
            f"The dashboard shows prompts and results, so on {host!r} it needs a token. "
            f"Set {TOKEN_VARIABLE}, or use --host 127.0.0.1."
        )
    # A page reports an outage at once, where the caller's store would wait it out.
    impatient = Store(store.db.url, 0, store.clock, store.archive)
    with closing(impatient) as reader, _listen(host, port) as listener:
        config = uvicorn.Config(
            Guard(create_app(reader, queue, store.db.revive), token),
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            lifespan="off",
            forwarded_allow_ips="*",  # Only a redirect's scheme depends on it.
            ws="none",
            timeout_graceful_shutdown=3,
        )
        server = uvicorn.Server(config)
        url = _address(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidRequest(f"The dashboard cannot listen on {host}:{port}: {error}") from None


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


@contextmanager
def _stopped_by_signals(stopping: threading.Event) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, lambda *_: stopping.set()) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
