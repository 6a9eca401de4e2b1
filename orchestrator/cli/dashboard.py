"""The command that serves the dashboard."""

from __future__ import annotations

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
    from warmfront.orchestrator.client import Client
    from warmfront.orchestrator.dashboard import serve

    with Client() as client:
        queue = client.settings.queue
        serve(client.store, host=host, port=port, open_browser=open_browser, queue=queue)
