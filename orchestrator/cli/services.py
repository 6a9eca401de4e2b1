"""Commands that start a long-running process."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from warmfront.shared.settings import Settings

LOOPBACK = "127.0.0.1"
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]

app = typer.Typer()
logger = logging.getLogger("warmfront")


@app.command()
def worker(
    modules: Annotated[
        list[str] | None,
        typer.Option(
            "--app", envvar="WARMFRONT_APP", help="A module with your tools. May be repeated."
        ),
    ] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="Runs at once.")] = None,
    host: Host = LOOPBACK,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Serve /healthz, /readyz and /metrics on this port."),
    ] = None,
) -> None:
    """Run a worker for the cluster at WARMFRONT_REDIS_URL."""
    from warmfront.monitoring.spans import export_spans
    from warmfront.orchestrator.loaders.modules import load_modules
    from warmfront.orchestrator.worker import cluster_worker, serve

    settings = _settings(**({"concurrency": concurrency} if concurrency else {}))
    loaded = load_modules(modules or [])
    if settings.tracing:
        export_spans()
    running = cluster_worker(settings, loaded)
    db = running.backend.store.db
    if port:
        from warmfront.monitoring.metrics import DeploymentMetrics
        from warmfront.monitoring.probes import ProbeServer
        from warmfront.shared.store import Store

        metrics = DeploymentMetrics(Store(db.url, patience_seconds=0), settings.queue)
        with _listening(host, port):
            ProbeServer(host, port, running, metrics)
    logger.info("Worker on queue %s at %s", settings.queue, db.address)
    serve(running)
    logger.info("Worker stopped")


@app.command()
def flower(host: Host = LOOPBACK, port: Port = 5555) -> None:
    """Watch the cluster's tasks in Flower. Off loopback, it needs WARMFRONT_FLOWER_AUTH."""
    from warmfront.monitoring.flower import create_flower, credentials
    from warmfront.orchestrator.backend import Backend
    from warmfront.shared.errors import InvalidRequest

    settings = _settings()
    auth = credentials(settings, host)
    if settings.cluster_url is None:
        raise InvalidRequest("Flower watches a cluster. Set WARMFRONT_REDIS_URL to its Redis.")
    patience = settings.redis_patience_seconds
    backend = Backend(settings, settings.cluster_url, settings.queue, patience_seconds=patience)
    site = create_flower(backend.app, host, port, auth)
    with _listening(host, port):
        site.start_http_server()
    logger.info("Flower is at http://%s:%d", host, port)
    with _until_stopped():
        site.start()
    site.stop()


@app.command()
def simulator(host: Host = LOOPBACK, port: Port = 8700) -> None:
    """Serve simulated provider APIs. Every request gets the same short reply."""
    from warmfront.simulator import Simulator

    simulated = Simulator(host=host, port=port, keep_requests=False)
    with _listening(host, port):
        simulated.start()
    with simulated, _until_stopped():
        for name, value in simulated.env().items():
            typer.echo(f"export {name}={value}")
        threading.Event().wait()


def _settings(**overrides: int) -> Settings:
    from warmfront.monitoring.logs import configure_logging
    from warmfront.shared.settings import Settings

    settings = Settings.load(**overrides)
    configure_logging(settings.log_format)
    return settings


@contextmanager
def _listening(host: str, port: int) -> Iterator[None]:
    from warmfront.shared.errors import InvalidRequest

    try:
        yield
    except OSError as error:
        raise InvalidRequest(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


@contextmanager
def _until_stopped() -> Iterator[None]:
    """SIGTERM ends the block as Ctrl-C does. A container's first process would ignore it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
