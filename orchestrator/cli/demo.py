"""The `demo` command."""

from typing import Annotated

import typer

from warmfront.orchestrator.cli.options import Json, Yes

app = typer.Typer()


@app.command()
def demo(
    model: Annotated[str, typer.Option(help="Any model of the catalogue.")] = "claude-sonnet-5-6",
    live: Annotated[bool, typer.Option("--live", help="Call the provider with your key.")] = False,
    budget: Annotated[
        float | None, typer.Option(min=0, max=1000, metavar="USD", help="The most to spend.")
    ] = None,
    yes: Yes = False,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Afterwards, open the dashboard on the run.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port.")] = 8484,
    as_json: Json = False,
) -> None:
    """Run eight agents on a simulated provider. Needs no key."""
    from warmfront.orchestrator.cli.demonstration import demonstrate

    served = port if dashboard else None
    demonstrate(model, live=live, cap_usd=budget, yes=yes, as_json=as_json, port=served)
