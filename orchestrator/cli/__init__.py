"""The `warmfront` command. Commands import what they need when they run, so `--help` is quick."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from warmfront.orchestrator.cli import (
    dashboard,
    demo,
    evidence,
    records,
    running,
    services,
    spending,
)
from warmfront.orchestrator.cli.exits import exit_for_error

app = typer.Typer(
    help="Run LLM agents and pipelines on Celery and Redis. Begin with `warmfront demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for commands in (demo, running, records, spending, evidence, services, dashboard):
    app.add_typer(commands.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"warmfront {version('warmfront')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Always exits. A user's mistake ends in one message, and only a bug in a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="warmfront")
    except Exception as error:
        if (code := exit_for_error(error)) is None:
            raise
        from warmfront.orchestrator.cli.terminal import note

        note(_message(error), "red")
        sys.exit(code)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, UnicodeError):
        return f"An argument or the standard input is not valid text: {error}."
    return str(error)
