"""The command that serves the dashboard."""

from __future__ import annotations

from contextlib import ExitStack, closing
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def dashboard(
    host: Annotated[
        str, typer.Option(help="Off loopback, WARMFRONT_DASHBOARD_TOKEN must be set.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8484,
    open_browser: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
) -> None:
    """Serve a read-only, live view of spending, jobs and sessions."""
    from warmfront.orchestrator.client.client import Client
    from warmfront.orchestrator.dashboard import serve
    from warmfront.shared.archive import Archive
    from warmfront.shared.settings import Settings
    from warmfront.shared.store import Store

    settings = Settings.load()
    with ExitStack() as stack:
        if url := settings.cluster_url:
            # A client soon gives up on a first contact, but a new cluster's Redis may start late.
            store = Store(url, settings.redis_patience_seconds, archive=Archive.of(settings))
            stack.enter_context(closing(store))
            store.db.check_format()
        else:
            store = stack.enter_context(Client()).store
        serve(store, host=host, port=port, open_browser=open_browser, queue=settings.queue)
