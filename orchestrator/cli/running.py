"""Commands that start a job, or move one on."""

from typing import Annotated, Literal

import typer

from warmfront.orchestrator.cli import options

app = typer.Typer()
Approval = Annotated[
    str | None, typer.Argument(metavar="[APPROVAL]", help="Its id, if several are pending.")
]
Note = Annotated[
    str, typer.Option(help="Kept with the decision. A rejected tool's model reads it.")
]


@app.command()
def run(
    file: options.File,
    task: Annotated[
        str | None,
        typer.Argument(metavar="[TASK]", help="For an agent: text, @file, or - for stdin."),
    ] = None,
    inputs: options.Inputs = None,
    inputs_file: options.InputsFile = None,
    apps: options.Apps = None,
    labels: options.Labels = None,
    tenant: options.Tenant = None,
    priority: Annotated[
        Literal["high", "normal", "low"] | None,
        typer.Option(help="For slots and the rate limit. Unset, normal."),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Fail the job after this long.")
    ] = None,
    within: options.Within = None,
    key: Annotated[
        str | None,
        typer.Option("--idempotency-key", help="The same key again follows the first job."),
    ] = None,
    wait: options.Wait = False,
    detach: options.Detach = False,
    output: options.ItemFile = None,
    as_json: options.Json = False,
) -> None:
    """Run an agent or a pipeline, with live progress."""
    from warmfront.orchestrator.cli.following import Manner
    from warmfront.orchestrator.cli.starting import start
    from warmfront.orchestrator.loaders.inputs import gather_inputs

    stated = {
        "tenant": tenant,
        "priority": priority,
        "timeout_seconds": timeout,
        "finish_within_seconds": options.seconds_in(within),
        "idempotency_key": key,
    }
    job_options = {
        "labels": options.pairs_in(labels, "--label"),
        **{name: value for name, value in stated.items() if value is not None},
    }
    given = gather_inputs(inputs or [], inputs_file)
    raise typer.Exit(
        start(file, apps or [], task, given, job_options, Manner(wait, detach, as_json, output))
    )


@app.command()
def validate(
    file: options.File,
    inputs: options.Inputs = None,
    inputs_file: options.InputsFile = None,
    apps: options.Apps = None,
    within: options.Within = None,
    output_tokens: Annotated[
        int | None, typer.Option(min=0, help="The length of an answer, for the estimate.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check a file and its inputs, and estimate the bill, without calling a model."""
    from warmfront.orchestrator.cli.validating import report_on

    stated = {"finish_within_seconds": options.seconds_in(within), "output_tokens": output_tokens}
    raise typer.Exit(
        report_on(file, apps or [], inputs or [], inputs_file, stated, as_json=as_json)
    )


@app.command()
def chat(
    file: options.File,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Begin or go on with this session.")
    ] = None,
    apps: options.Apps = None,
    tenant: options.Tenant = None,
    as_json: options.Json = False,
) -> None:
    """Talk to an agent, a message to a line."""
    from warmfront.orchestrator.cli.conversation import converse

    raise typer.Exit(converse(file, apps or [], session, tenant, as_json=as_json))


@app.command()
def approve(
    job: options.JobId,
    approval: Approval = None,
    note: Note = "",
    file: options.Origin = None,
    apps: options.Apps = None,
    wait: options.Wait = False,
    detach: options.Detach = False,
    output: options.ItemFile = None,
    as_json: options.Json = False,
) -> None:
    """Approve a tool call or a step, and follow the job on."""
    from warmfront.orchestrator.cli.continuing import decide
    from warmfront.orchestrator.cli.following import Manner

    manner = Manner(wait, detach, as_json, output)
    raise typer.Exit(decide(job, approval, True, note, file, apps or [], manner))


@app.command()
def reject(
    job: options.JobId,
    approval: Approval = None,
    note: Note = "",
    file: options.Origin = None,
    apps: options.Apps = None,
    wait: options.Wait = False,
    detach: options.Detach = False,
    output: options.ItemFile = None,
    as_json: options.Json = False,
) -> None:
    """Reject a tool call or a step, and follow the job on."""
    from warmfront.orchestrator.cli.continuing import decide
    from warmfront.orchestrator.cli.following import Manner

    manner = Manner(wait, detach, as_json, output)
    raise typer.Exit(decide(job, approval, False, note, file, apps or [], manner))


@app.command()
def resume(
    job: options.JobId,
    caps: Annotated[
        list[str] | None,
        typer.Option("--budget", metavar="CAP=AMOUNT", help="Such as usd_per_run=5, or =none."),
    ] = None,
    repeat: Annotated[
        bool, typer.Option("--repeat-interrupted", help="Call functions that a crash cut off.")
    ] = False,
    within: options.Within = None,
    file: options.Origin = None,
    apps: options.Apps = None,
    wait: options.Wait = False,
    detach: options.Detach = False,
    output: options.ItemFile = None,
    as_json: options.Json = False,
) -> None:
    """Run what is missing of a job, or follow one that runs."""
    from warmfront.orchestrator.cli import continuing
    from warmfront.orchestrator.cli.following import Manner

    changes, manner = options.pairs_in(caps, "--budget"), Manner(wait, detach, as_json, output)
    seconds = options.seconds_in(within)
    raise typer.Exit(
        continuing.resume(
            job, changes, seconds, file, apps or [], manner, repeat_interrupted=repeat
        )
    )


@app.command()
def cancel(job: options.JobId, as_json: options.Json = False) -> None:
    """Stop a job. What it has finished stays."""
    from warmfront.orchestrator.cli import continuing

    continuing.cancel(job, as_json=as_json)
