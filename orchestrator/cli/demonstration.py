"""Runs the demo and shows what it cost."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass

import typer

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.keys import require_key
from warmfront.orchestrator.cli.progress import Progress
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.demo.desk import LEAST_WINDOW
from warmfront.orchestrator.demo.trial import Trial, own_environment, trial
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.policies import CachePolicy
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.usage import Usage
from warmfront.shared.settings import Settings

MAIN = "warmfront"
POLICIES = {
    MAIN: CachePolicy(),
    "no warm-up": CachePolicy(warm_up=False),
    "no caching": CachePolicy(enabled=False),
}
GEMINI_REMARK = (
    " On Gemini, agents share an explicit cache with or without warm-up, and the implicit "
    "cache is on in every column."
)
CAP_OVER_ESTIMATE = 4


@dataclass(frozen=True)
class Measurement:
    usage: Usage
    steps: dict[str, Usage]
    seconds: float
    verdict: str
    billed_usd: float | None
    """By the simulator's own count."""


def demonstrate(
    name: str, *, live: bool, cap_usd: float | None, yes: bool, as_json: bool, port: int | None
) -> None:
    with own_environment(live=live), ExitStack() as stack:
        settings = Settings.load()
        model = Catalogue(settings.models)[name]
        if model.window < LEAST_WINDOW:
            needed = f"The demo needs a window of {LEAST_WINDOW:,} tokens"
            raise InvalidRequest(f"{needed}, and {name} has {model.window:,}.")
        if live:
            require_key(model, settings)
        _introduce(model, live)
        if live and any(prices.input or prices.output for prices in model.prices):
            cap_usd = _agreed_cap(model, cap_usd, yes)
        labels = [MAIN] if live else list(POLICIES)
        trials = {label: stack.enter_context(trial(model, live=live)) for label in labels}
        jobs = {label: trials[label].start(POLICIES[label], cap_usd) for label in labels}
        progress = Progress(trials[MAIN].client.store, jobs[MAIN].id)
        with progress.shown():
            while progress.advance() or not progress.record.ended_at:
                pass
        runs = {label: _measured(trials[label], jobs[label]) for label in labels}
        if as_json:
            named = {label.replace(" ", "_").replace("-", "_"): run for label, run in runs.items()}
            terminal.say_json({"model": name, "simulated": not live, "runs": named})
        else:
            _report(runs, model)
        if port is not None:
            from warmfront.orchestrator.dashboard import serve

            store = trials[MAIN].client.store
            serve(store, host="127.0.0.1", port=port, token=None, open_browser=True)


def _introduce(model: Model, live: bool) -> None:
    provider = (
        f"The model is real, at {model.base_url}."
        if live and model.base_url
        else "The provider is real, and your key pays."
        if live
        else "The provider is SIMULATED: replies are scripted, and no key or money is used. "
        "Redis, Celery and the provider's SDK are real."
    )
    terminal.paragraph(f"Eight agents study a made-up stock on {model.name}.", "bold", stderr=True)
    terminal.paragraph(provider, stderr=True)


def _agreed_cap(model: Model, cap_usd: float | None, yes: bool) -> float:
    with own_environment(live=False), trial(model, paced=False) as rehearsal:
        estimate = rehearsal.start(POLICIES[MAIN]).result().usage.usd
    if cap_usd is None:
        cap_usd = math.ceil(estimate * CAP_OVER_ESTIMATE * 10) / 10
    terminal.paragraph(
        f"A rehearsal on the simulator cost ${estimate:.2f}. The real model may write and think "
        f"more, so the run is capped at ${cap_usd:.2f} (--budget).",
        stderr=True,
    )
    if terminal.can_ask() and not yes:
        typer.confirm("Go on?", abort=True, err=True)
    return cap_usd


def _measured(run: Trial, job: Job) -> Measurement:
    job.result()
    run.client.run_due()  # Releases Gemini's explicit caches, which refunds their unused storage.
    result, record = job.snapshot(), job.info()
    return Measurement(
        result.usage,
        {name: step.usage for name, step in result.outputs.items()},
        round((record.ended_at or 0) - record.created_at, 2),
        result.text,
        run.simulator.usd if run.simulator else None,
    )


def _report(runs: dict[str, Measurement], model: Model) -> None:
    main, others = runs[MAIN], {label: run for label, run in runs.items() if label != MAIN}

    def cells(step: str | None) -> list[str]:
        usage, *compared = (run.steps[step] if step else run.usage for run in runs.values())
        costs = [other.usd for other in compared] or [usage.usd_without_cache]
        counts = (usage.uncached, usage.cache_read, usage.cache_write)
        return [*(f"{n:,}" for n in counts), *map(terminal.dollars, [usage.usd, *costs])]

    compared = [f">{label}" for label in others or ["no caching"]]
    grid = terminal.table(
        ["step", ">uncached", ">read", ">written", ">cost", *compared],
        ([step, *cells(step)] for step in main.steps),
    )
    grid.add_row("total", *cells(None), style="bold")
    grid.add_row("seconds", "", "", "", *(f"{run.seconds:.1f}" for run in runs.values()))
    grid.columns[4].style = "green"
    terminal.say()
    terminal.show(grid)

    baselines = {label: run.usage.usd for label, run in others.items()}
    baselines = baselines or {"no caching": main.usage.usd_without_cache}
    if all(baselines.values()):
        terminal.paragraph(f"\nIt cost {_savings(main.usage.usd, baselines)}.", "bold")
    else:
        share = main.usage.cached_share
        terminal.paragraph(f"\nIt was free, and {share:.0%} of the input was cached.", "bold")
    if others:
        terminal.paragraph(
            "The counts are input tokens. With warm-up, one agent writes a shared prefix to the "
            "cache and the rest read it. Each cost column is a full run on its own cold simulator."
            + (GEMINI_REMARK if model.provider == "gemini" else "")
        )
    else:
        terminal.paragraph(
            "The counts are input tokens. The last column prices them all as uncached."
        )
    terminal.paragraph(f"\nThe manager: {main.verdict}")


def _savings(usd: float, baselines: dict[str, float]) -> str:
    return " and ".join(f"{_compared(usd, base)} with {label}" for label, base in baselines.items())


def _compared(usd: float, baseline: float) -> str:
    if not (percent := round(100 * (usd / baseline - 1))):
        return "the same as"
    return f"{abs(percent)}% {'less' if percent < 0 else 'more'} than"
