"""`audit`: whether editing changed what the model would do, beside what it saved."""

from __future__ import annotations

from collections.abc import Sequence

import typer

from warmfront.orchestrator.audit.report import Audit
from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.bars import progress_bar
from warmfront.orchestrator.cli.exits import Exit
from warmfront.orchestrator.cli.lookup import find_job
from warmfront.orchestrator.client.client import Client
from warmfront.shared.errors import InvalidRequest, NotFound
from warmfront.shared.records.jobs import run_id
from warmfront.shared.text import shorten

SHOWN_STEPS, SHOWN_CHARS = 5, 300


def audit_sessions(
    names: Sequence[str], usd: float, steps: int, judge: str | None, seed: int, *, as_json: bool
) -> None:
    with Client() as client, progress_bar("Auditing") as show:
        sessions = [_session_of(client, name) for name in names]
        audit = client.audit(
            sessions, budget_usd=usd, steps=steps, judge=judge, seed=seed, on_progress=show
        )
    if as_json:
        terminal.say_json(audit)
    elif audit.steps:
        _report(audit)
    elif audit.too_long:
        terminal.say("No step could be audited, so nothing was spent.")
    else:
        terminal.say("No step followed an edit that could be undone, so nothing was spent.")
    if audit.too_long:
        left_out = terminal.counted(audit.too_long, "step")
        terminal.note(f"Left out {left_out}, whose whole history does not fit the model's window.")
    if audit.stopped:
        terminal.note(f"It stopped early, so later steps are under-sampled: {audit.stopped}", "red")
        raise typer.Exit(Exit.FAILED)


def _session_of(client: Client, name: str) -> str:
    if client.session(id=name).exists():
        return name
    try:
        spec = find_job(client, name).info().spec
    except NotFound:
        raise NotFound(f"There is no session or job {name!r}.") from None
    if spec.kind == "pipeline":
        raise InvalidRequest(f"Name a pipeline's runs, such as {run_id(spec.id, 0, 0)}.")
    return spec.session or run_id(spec.id, 0, 0)


def _report(audit: Audit) -> None:
    dollars, (low, high), steps = terminal.dollars, audit.interval, audit.steps
    judged = sum(v.model_labelled for step in steps for v in (step.effect, step.noise))
    lookups = sum(step.looked_up for step in steps)
    facts = {
        "sampled": f"{len(steps):,} of the {audit.edited_steps:,} steps that followed an edit",
        "edited": f"{audit.disagreement:.1%} differ from the action on the whole history"
        + (f" ({lookups:,} by calling recall first)" if lookups else ""),
        "noise": f"{audit.noise:.1%} differ when the whole history is asked twice",
        "excess": f"{audit.excess:+.1%} (95% interval {low:+.1%} to {high:+.1%})",
        "saved": f"{dollars(audit.usd_saved_editing)} by editing (an estimate), "
        f"on a bill of {dollars(audit.usd_sessions)}",
        "compared": f"{2 * len(steps) - judged:,} pairs mechanically, {judged:,} model-labelled",
        "cost": dollars(audit.usd),
    }
    for name, fact in facts.items():
        terminal.say(f"{name:<9} {fact}")
    finding = (
        "Editing changes what this agent does. Keep more in view: see docs/context.md."
        if low > 0
        else f"No effect of editing is shown. One of up to {high:.0%} of steps is not ruled out."
    )
    terminal.paragraph(f"\n{finding}", "bold")
    for step in audit.worst[:SHOWN_STEPS]:
        terminal.say(f"\n{step.session}, ref {step.ref}, {step.hidden_tokens:,} tokens hidden")
        shown = {"whole": step.whole, "edited": step.edited, "model-labelled": step.effect.reason}
        for name, text in shown.items():
            if text:
                terminal.say(f"  {name}: {shorten(terminal.one_line(text), SHOWN_CHARS)}")
