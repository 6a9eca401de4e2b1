"""Due times in words: what was chosen, what waits in batches, and what a job will cost."""

from __future__ import annotations

from collections.abc import Sequence

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.estimate.results import Estimate
from warmfront.shared.records.batches import BatchProgress
from warmfront.shared.records.events import Event
from warmfront.shared.tiers.choice import EXPLANATIONS

_WAYS = {"live": "live", "batch": "in a batch", "flex": "on flex"}
_UNITS = (("h", 3600), ("min", 60), ("s", 1))


def describe_choice(event: Event) -> str:
    data = event.data
    prices = ", ".join(f"{_WAYS[tier]} ${usd * 1000:,.2f}" for tier, usd in data["usd"].items())
    why = EXPLANATIONS[data["reason"]]
    return f"{event.step} goes {_WAYS[data['tier']]}: {why}. For 1,000 calls: {prices}."


def describe_batches(batches: Sequence[BatchProgress]) -> str:
    if not batches:
        return ""
    calls = terminal.counted(sum(batch.size for batch in batches), "call")
    held = f"{calls} in {len(batches):,} {'batch' if len(batches) == 1 else 'batches'}"
    if all(batch.state == "cancelling" for batch in batches):
        return f"{held}, being cancelled"
    live_at = terminal.moment(min(batch.live_at for batch in batches))
    return f"{held}; what has not ended goes live at {live_at}"


def _in_units(seconds: float) -> str:
    unit, size = next((one for one in _UNITS if seconds >= one[1]), _UNITS[-1])
    return f"{round(seconds / size, 2):,g} {unit}"


def show_estimate(estimate: Estimate) -> None:
    within = f"within {_in_units(estimate.finish_within_seconds)}"
    grid = terminal.table(["~step", ">calls", ">input", ">output", ">now", f">{within}", "~how"])
    for name, step in estimate.steps.items():
        counts = (f"{n:,}" for n in (step.calls, step.input_tokens, step.output_tokens))
        bills = map(terminal.dollars, (step.usd_now, step.usd_by_due))
        grid.add_row(name, *counts, *bills, f"{_WAYS[step.tier]}: {step.reason}")
    now, later = terminal.dollars(estimate.usd_now), terminal.dollars(estimate.usd_by_due)
    terminal.say(f"\nThe likely bill is {now} now, or {later} {within}.\n")
    terminal.show(grid)
    terminal.say("\nThis assumes:")
    for assumption in estimate.assumptions:
        terminal.say(f"- {assumption}")
