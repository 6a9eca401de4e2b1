"""`jobs`, `show` and `budgets`."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from warmfront.orchestrator.cli import origin, terminal
from warmfront.orchestrator.cli.due import describe_batches
from warmfront.orchestrator.cli.following import describe_pending
from warmfront.orchestrator.cli.lookup import (
    find_job,
    is_stopped,
    job_json,
    record_json,
    require_step,
)
from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.client.results import StepResult
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import ledger
from warmfront.shared.store.budgets import BudgetUse, fullest_first
from warmfront.shared.store.jobs import JobRecord
from warmfront.shared.text import shorten

SHOWN_ITEMS = 10
SHOWN_BUDGETS = 20
NEAR_A_CAP = 0.8


def list_jobs(
    client: Client, records: Sequence[JobRecord], more: int | None, *, as_json: bool
) -> None:
    if as_json:
        return terminal.say_json([record_json(client, record) for record in records])
    if not records:
        return terminal.note("No jobs.")
    rows = (
        (
            record.spec.id,
            record.spec.name,
            terminal.status(_status(client, record)),
            terminal.moment(record.created_at),
            terminal.dollars(ledger.total(record.spending).usd),
        )
        for record in records
    )
    terminal.show(terminal.table(["job", "~name", "status", "submitted", ">cost"], rows))
    if more:
        terminal.note(f"For older ones: --offset {more}", "dim")


def show_job(id: str, step: str | None, *, as_json: bool) -> None:
    with Client() as client:
        job = find_job(client, id)
        record, result = job.info(), job.snapshot()
        require_step(step, result.outputs)
        if as_json:
            described = job_json(client, job, result)
            return terminal.say_json(described["steps"][step] if step else described)
        if step:
            return _show_output(result.outputs[step], job.id)
        spec, status = record.spec, _status(client, record)
        facts = {
            "job": f"{spec.id} ({spec.name})",
            "status": status,
            "submitted": terminal.moment(record.created_at),
            "took": record.ended_at and f"{record.ended_at - record.created_at:,.1f} s",
            "due": spec.due and terminal.moment(spec.due.at),
            "batches": describe_batches(client.store.batches.of_job(job.id)),
            "session": spec.session,
            "tenant": spec.tenant,
            "labels": ", ".join(
                f"{name}={value}"
                for name, value in spec.labels.items()
                if not name.startswith(origin.PREFIX)
            ),
            "cost": terminal.usage_line(result.usage),
            **_savings(result.usage),
            "failure": record.failure and record.failure.message,
        }
        for name, fact in facts.items():
            if fact:
                terminal.say(f"{name:<10} {fact}")
        terminal.say()
        terminal.show(terminal.steps_table(result.outputs))
        for name, output in result.outputs.items():
            if output.cascade:
                terminal.say(f"\n{name}: {output.cascade.summary}")
        if approvals := job.approvals():
            terminal.say(f"\n{describe_pending(approvals)}")
        elif status == "stopped":
            terminal.say(f"\nIts process has ended. To go on: warmfront resume {job.id}")
        for output in list(result.outputs.values())[-1:]:
            if output.text:
                terminal.say()
                _show_output(output, job.id)
                terminal.note_sources([] if output.items else output.citations)


def _savings(usage: Usage) -> dict[str, str]:
    dollars = terminal.dollars
    parts = (f"{name} {dollars(usd)}" for name, usd in usage.savings.items() if round(usd, 4))
    cached, uncached = dollars(usage.usd_plain_cached), dollars(usage.usd_plain_uncached)
    return {
        "plain loop": f"{cached} cached, {uncached} with no cache (estimates)",
        "saved by": ", ".join(parts),
    }


def _show_output(output: StepResult, job: str) -> None:
    if output.failure:
        terminal.note(output.failure.message, "red")
    if not (output.items and isinstance(output.data, list)):
        return terminal.say(output.text)
    for index, item in enumerate(output.items[:SHOWN_ITEMS]):
        said = item.text if item.status == "succeeded" else item.status
        said += f": {item.failure.message}" if item.failure else ""
        terminal.say(f"{index}: {shorten(terminal.one_line(said), 200)}")
    if len(output.items) > SHOWN_ITEMS:
        terminal.note(f"For all {len(output.items):,}: warmfront export {job} -o items.csv", "dim")


def _status(client: Client, record: JobRecord) -> str:
    """In a cluster, a job without a worker goes on by itself once one starts."""
    is_left = record.status == "running" and not client.settings.redis_url
    return "stopped" if is_left and is_stopped(client, record) else record.status


def list_budgets(*, as_json: bool) -> None:
    with Client() as client:
        uses, total = client.budgets(), client.usage()
    if as_json:
        return terminal.say_json({"budgets": uses, "usage": total})
    if uses:
        columns = ["~scope", "last", ">tokens", ">cap", ">spent", ">cap"]
        shown = fullest_first(uses)[:SHOWN_BUDGETS]
        rows = (_budget_row(use, window) for use in shown for window in ("hour", "day"))
        terminal.show(terminal.table(columns, rows))
    if len(uses) > SHOWN_BUDGETS:
        terminal.note(f"These are the fullest. For all {len(uses):,}: --json", "dim")
    terminal.say(f"In all: {terminal.usage_line(total)}.")


def _budget_row(use: BudgetUse, window: str) -> list[str | Text]:
    scope = use.scope if use.scope == "deployment" else f"{use.scope} {use.name}"
    cells: list[str | Text] = [scope if window == "hour" else "", window]
    for unit, shown in (("tokens", "{:,.0f}".format), ("usd", terminal.dollars)):
        spent, cap = use.spent[f"{unit}_per_{window}"], use.caps.get(f"{unit}_per_{window}")
        style = "red" if cap is not None and spent >= cap * NEAR_A_CAP else ""
        cells += [Text(shown(spent), style), "-" if cap is None else shown(cap)]
    return cells
