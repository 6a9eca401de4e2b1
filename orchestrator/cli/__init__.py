"""The `warmfront` command. Commands import what they need when they run, so `--help` is quick."""

from __future__ import annotations

import typer

from warmfront.orchestrator.cli import services

app = typer.Typer(
    help="Run LLM agents and pipelines on Celery and Redis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(services.app)


def main() -> None:
    app(prog_name="warmfront")
