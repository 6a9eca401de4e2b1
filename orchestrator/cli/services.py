"""Commands that start a long-running process."""

from __future__ import annotations

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def worker(
    modules: Annotated[
        list[str] | None, typer.Option("--app", help="A module with your tools. May be repeated.")
    ] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="Runs at once.")] = None,
) -> None:
    """Run a worker for the cluster at WARMFRONT_REDIS_URL."""
    import logging

    from warmfront.orchestrator.cli.modules import load_modules
    from warmfront.orchestrator.worker import cluster_worker, serve
    from warmfront.shared.settings import Settings

    logging.basicConfig(level=logging.INFO)
    settings = Settings.load(**({"concurrency": concurrency} if concurrency else {}))
    serve(cluster_worker(settings, load_modules(modules or [])))
