"""Commands that read or remove what is stored, and `doctor`."""

from typing import Annotated, Literal

import typer

from warmfront.orchestrator.cli import options

app = typer.Typer()
Step = Annotated[str | None, typer.Option(metavar="NAME", help="Only this step.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="A job's id, or `last`.")]


@app.command()
def jobs(
    status: Annotated[
        Literal["running", "waiting", "succeeded", "failed", "cancelled"] | None, typer.Option()
    ] = None,
    tenant: options.Tenant = None,
    labels: options.Labels = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000)] = 20,
    offset: Annotated[int, typer.Option(min=0, max=10**12)] = 0,
    as_json: options.Json = False,
) -> None:
    """List jobs, newest first."""
    from warmfront.orchestrator.cli.listing import list_jobs
    from warmfront.orchestrator.client.client import Client

    wanted = options.pairs_in(labels, "--label")
    with Client() as client:
        found = client.jobs(
            status=status, tenant=tenant, labels=wanted, limit=limit + 1, offset=offset
        )
        more = offset + limit if len(found) > limit else None
        list_jobs(client, found[:limit], more, as_json=as_json)


@app.command()
def show(job: options.JobId, step: Step = None, as_json: options.Json = False) -> None:
    """Show a job's steps, cost, approvals and answer."""
    from warmfront.orchestrator.cli.listing import show_job

    show_job(job, step, as_json=as_json)


@app.command()
def trace(
    id: Id, step: Step = None, session: options.Sessions = False, as_json: options.Json = False
) -> None:
    """List each call, tool, edit and cache break."""
    from warmfront.orchestrator.cli.tracing import print_trace

    print_trace(id, step, is_session=session, as_json=as_json)


@app.command()
def budgets(as_json: options.Json = False) -> None:
    """Show spending against the hourly and daily caps."""
    from warmfront.orchestrator.cli.listing import list_budgets

    list_budgets(as_json=as_json)


@app.command()
def export(
    id: Id,
    output: options.Output = None,
    form: Annotated[
        Literal["json", "jsonl", "csv"] | None,
        typer.Option("--format", help="Unset, the output file's ending, or else json."),
    ] = None,
    step: Step = None,
    session: options.Sessions = False,
    as_json: options.ShortForJson = False,
) -> None:
    """Write a job's outputs, or a session's messages."""
    from warmfront.orchestrator.cli.exporting import format_of, write_export

    write_export(id, output, format_of(output, form, as_json=as_json), step, is_session=session)


@app.command()
def delete(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Jobs' ids.")],
    session: options.Sessions = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Delete jobs or sessions for good."""
    from warmfront.orchestrator.cli.deleting import delete_all

    delete_all(ids, are_sessions=session, yes=yes, as_json=as_json)


@app.command()
def archive(
    everything: Annotated[
        bool, typer.Option("--all", help="Do not wait for WARMFRONT_ARCHIVE_AFTER_SECONDS.")
    ] = False,
    relink: Annotated[
        bool, typer.Option("--relink", help="Go on with this database, though history is lost.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Move ended jobs and idle sessions to the database now."""
    from warmfront.orchestrator.cli.archiving import move_now

    move_now(everything=everything, relink=relink, as_json=as_json)


@app.command()
def doctor(
    live: Annotated[
        bool, typer.Option("--live", help="Also try the providers, for a few cents on your key.")
    ] = False,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="NAME", help="What to try; it implies --live. Repeatable."),
    ] = None,
    max_usd: Annotated[float, typer.Option(min=0, help="The most that --live spends.")] = 0.25,
    as_json: options.Json = False,
) -> None:
    """Check Redis, the archive, workers, keys and models."""
    from warmfront.orchestrator.cli.checkup import examine

    raise typer.Exit(examine(models or ([] if live else None), max_usd, as_json=as_json))
