"""The commands that measure the saving, and the answers, on your own work."""

from pathlib import Path
from typing import Annotated

import typer

from warmfront.orchestrator.cli.options import Json, pairs_in

app = typer.Typer()


@app.command()
def replay(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILES", help="Transcripts, or folders of them.")
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(help="May be repeated, to compare models.  [default: claude-sonnet-5-6]"),
    ] = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE,...",
            help="Settings to try beside the defaults, such as cache.ttl=1h. May be repeated.",
        ),
    ] = None,
    instructions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The system prompt to play with.")
    ] = None,
    tools: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="More tool definitions, in JSON. May be repeated."),
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(metavar="TOOL=KIND", help="A tool's kind, such as cat=file_read."),
    ] = None,
    fill_prefix: Annotated[
        bool,
        typer.Option("--fill-prefix", help="Stand in for a system prompt that is not recorded."),
    ] = False,
    pause: Annotated[
        float | None,
        typer.Option(min=0, max=1e9, metavar="SECONDS", help="Between conversations."),
    ] = None,
    closed: Annotated[
        bool, typer.Option("--closed", help="Your code says when a conversation is over.")
    ] = False,
    each: Annotated[bool, typer.Option("--each", help="List each conversation.")] = False,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE.svg", help="Write a chart of the bills.")
    ] = None,
    as_json: Json = False,
) -> None:
    """See what your transcripts would cost here. Needs no key and no network."""
    from warmfront.orchestrator.cli.replaying import Options, replay_files

    options = Options(
        models=model or ["claude-sonnet-5-6"],
        variants=compare or [],
        instructions=instructions,
        tools=tools or [],
        kinds=pairs_in(kind, "--kind"),
        fill_prefix=fill_prefix,
        pause_seconds=pause,
        closes=closed,
    )
    replay_files(files, options, chart_file=chart, each=each, as_json=as_json)


@app.command()
def audit(
    sessions: Annotated[
        list[str], typer.Argument(metavar="SESSION...", help="Ids of sessions or of their jobs.")
    ],
    budget: Annotated[float, typer.Option(metavar="USD", help="The most to spend.")],
    steps: Annotated[int, typer.Option(min=1, help="The most steps to sample.")] = 50,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="By default, the session's own.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Another seed draws another sample.")] = 0,
    as_json: Json = False,
) -> None:
    """Ask the real model whether editing changed its next actions. It runs no tool."""
    from warmfront.orchestrator.cli.auditing import audit_sessions

    audit_sessions(sessions, budget, steps, judge, seed, as_json=as_json)
