"""`spending`: who spent what, as a table or a file."""

from typing import Annotated, Literal

import typer

from warmfront.orchestrator.cli import options

app = typer.Typer()
SHOWN_ROWS = 50
When = Annotated[
    str | None, typer.Option(metavar="WHEN", help="2027-01, 2027-01-31T09:00 in UTC, or 7d ago.")
]
Only = Annotated[str | None, typer.Option(metavar="NAME", help="Only this one's.")]
BY = "hour, day, month, tenant, agent, pipeline, model, tier, kind, label or label:NAME."


@app.command()
def spending(
    by: Annotated[list[str] | None, typer.Option(metavar="A,B", help=BY)] = None,
    since: When = None,
    until: When = None,
    tenant: Only = None,
    agent: Only = None,
    pipeline: Only = None,
    model: Only = None,
    tier: Only = None,
    labels: options.Labels = None,
    output: options.Output = None,
    form: Annotated[
        Literal["json", "jsonl", "csv"] | None,
        typer.Option("--format", help="Unset, the output file's ending, or else a table."),
    ] = None,
    as_json: options.ShortForJson = False,
) -> None:
    """Sum what was spent, by time, tenant, agent, model, tier or label."""
    from msgspec import structs

    from warmfront.orchestrator.cli import terminal
    from warmfront.orchestrator.cli.exporting import format_of, write_rows
    from warmfront.orchestrator.client.client import Client
    from warmfront.shared.records.usage import Usage

    parts = [part.strip() for given in by or () for part in given.split(",") if part.strip()]
    is_table = not (output or form or as_json)
    chosen = format_of(output, form, as_json=as_json)
    if not by:
        every = ["day", "tenant", "agent", "pipeline", "model", "tier"]
        parts = ["tenant", "agent", "model"] if is_table else every
    with Client() as client:
        rows = client.spending(
            parts,
            since=since,
            until=until,
            tenant=tenant,
            agent=agent,
            pipeline=pipeline,
            model=model,
            tier=tier,
            labels=options.pairs_in(labels, "--label"),
        )
    if not is_table:
        flat = [row.group | structs.asdict(row.usage) for row in rows]
        return write_rows(flat, output, chosen, [*parts, *Usage.__struct_fields__])
    if not rows:
        return terminal.note("Nothing was spent.")
    cells = (
        [
            *(value or "-" for value in row.group.values()),
            *(f"{count:,}" for count in (row.usage.calls, row.usage.prompt, row.usage.output)),
            terminal.dollars(row.usage.usd),
        ]
        for row in rows[:SHOWN_ROWS]
    )
    columns = [*(f"~{part}" for part in rows[0].group), ">calls", ">prompt", ">output", ">cost"]
    terminal.show(terminal.table(columns, cells))
    if len(rows) > SHOWN_ROWS:
        terminal.note(f"For all {len(rows):,} rows: -o spending.csv", "dim")
    if "label" not in parts:  # A call counts once for each of its labels.
        terminal.say(f"In all: {terminal.dollars(sum(row.usage.usd for row in rows))}.")
