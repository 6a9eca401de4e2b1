"""`replay`: what transcripts cost as recorded, on a plain loop, and here."""

from __future__ import annotations

import itertools
import logging
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

import typer
import yaml

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.bars import progress_bar
from warmfront.orchestrator.cli.exits import Exit
from warmfront.orchestrator.cli.options import pairs_in
from warmfront.orchestrator.demo.trial import own_environment
from warmfront.orchestrator.loaders.source import read_text
from warmfront.orchestrator.replay import prefix
from warmfront.orchestrator.replay.baselines import Recorded, recorded
from warmfront.orchestrator.replay.chart import chart
from warmfront.orchestrator.replay.comparison import DEFAULTS, Comparison, checked_settings, compare
from warmfront.orchestrator.replay.files import Found, read_transcripts
from warmfront.orchestrator.replay.schedule import schedule
from warmfront.orchestrator.replay.transcript import Transcript, legal_name
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.definitions.tools import ToolKind
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.settings import Settings

SHOWN_FILES, SHOWN_MODELS = 10, 3
LEGEND = (
    "The provider is simulated, at four characters to a token. A look-up is one more call, paid "
    "for a step that needed text that had left the prompt. The saving is against the first plain "
    "cached loop. Its split is an estimate, and other is what that leaves over. A replay cannot "
    "tell whether answers change: `warmfront audit` does."
)


@dataclass(frozen=True)
class Options:
    models: list[str]
    variants: list[str]
    instructions: Path | None
    tools: list[Path]
    kinds: dict[str, str]
    fill_prefix: bool
    pause_seconds: float | None
    closes: bool


def replay_files(
    paths: Sequence[Path], options: Options, *, chart_file: Path | None, each: bool, as_json: bool
) -> None:
    if chart_file and (chart_file.suffix.lower() != ".svg" or not chart_file.parent.is_dir()):
        raise InvalidRequest(f"The chart is an .svg file in a folder that exists: {chart_file}")
    with own_environment(live=False):
        catalogue = Catalogue(Settings.load().models)
    models = [catalogue[name] for name in dict.fromkeys(options.models)]
    settings = {DEFAULTS: {}, **{label: _settings(label) for label in options.variants}}
    found = read_transcripts(paths)
    planned = schedule(_prepared(found, options), options.pause_seconds)
    transcripts = [one.transcript for one in planned]
    kinds = _kinds(options.kinds, transcripts)
    steps = sum(len(transcript.steps) for transcript in transcripts)
    # Advice on how to define an agent is not for one that a replay made up.
    logging.getLogger("warmfront").setLevel(logging.ERROR)
    done, total = itertools.count(1), steps * len(models) * len(settings)
    with progress_bar("Replaying") as show:
        comparisons = compare(
            planned,
            models,
            settings,
            kinds=kinds,
            closes=options.closes,
            on_step=lambda: show(next(done), total),
        )

    size = f"{terminal.counted(len(planned), 'conversation')}, {terminal.counted(steps, 'step')}"
    as_recorded = recorded(transcripts, catalogue)
    if as_json:
        terminal.say_json(
            {
                "transcripts": [{"name": one.name, "steps": len(one.steps)} for one in transcripts],
                "steps": steps,
                "recorded": as_recorded._asdict(),
                "models": comparisons,
                "skipped": dict(found.notes),
                "skipped_files": list(map(str, found.skipped_files)),
            }
        )
    else:
        terminal.say(f"{size}.\n{_recorded_line(as_recorded, len(planned))}")
        for comparison in comparisons:
            _show(comparison, transcripts if each else [])
        _explain(found, transcripts)
    if chart_file:
        chart_file.write_text(chart(comparisons, f"{size}, on a simulated provider"), "utf-8")
        terminal.note(f"Wrote {chart_file}.")
    if problems := [line for one in comparisons for run in one.runs for line in run.problems]:
        terminal.note("\n".join(["These turns failed, so the bills differ in work:", *problems]))
        raise typer.Exit(Exit.FAILED)


def _settings(label: str) -> dict[str, Any]:
    pairs = pairs_in(re.split(r",\s*(?=[\w.]+\s*=)", label), "--compare")
    try:
        fields = {name.strip(): yaml.safe_load(value) for name, value in pairs.items()}
    except yaml.YAMLError:
        raise InvalidRequest(f"--compare {label}: a value cannot be read.") from None
    return checked_settings(label, fields)


def _prepared(found: Found, options: Options) -> list[Transcript]:
    instructions = read_text(options.instructions) if options.instructions else None
    tools = [tool for path in options.tools for tool in prefix.read_tools(path)]
    whole = prefix.completed(found.transcripts, instructions, tools, found.notes)
    return list(map(prefix.filled, whole)) if options.fill_prefix else whole


def _kinds(stated: dict[str, str], transcripts: list[Transcript]) -> dict[str, ToolKind]:
    names = {tool.name for transcript in transcripts for tool in transcript.tools}
    for name, kind in stated.items():
        if legal_name(name) not in names:
            raise InvalidRequest(f"No transcript has the tool {name!r}.{did_you_mean(name, names)}")
        if kind not in get_args(ToolKind):
            raise InvalidRequest(f"A kind is one of {', '.join(get_args(ToolKind))}: {kind!r}")
    return {legal_name(name): cast(ToolKind, kind) for name, kind in stated.items()}


def _recorded_line(bill: Recorded, transcripts: int) -> str:
    if not bill.transcripts:
        return "As recorded: unknown, since no file has the usage of a model with a known price."
    part = f" for the {bill.transcripts:,} with usage" if bill.transcripts < transcripts else ""
    many = len(bill.models) > SHOWN_MODELS
    models = f"{len(bill.models)} models" if many else ", ".join(bill.models)
    return f"As recorded: {terminal.dollars(bill.usd)}{part}, at list prices, on {models}."


def _show(comparison: Comparison, listed: list[Transcript]) -> None:
    dollars, runs = terminal.dollars, comparison.runs
    mechanisms = [f">{name}" for name in runs[0].savings]
    grid = terminal.table([f"~{comparison.model}", ">cost", ">times cheaper", ">look-ups"])
    grid.add_row("no cache", dollars(comparison.no_cache_usd))
    for ttl, usd in comparison.plain_usd.items():
        grid.add_row(f"plain cached loop, {ttl}", dollars(usd))
    for run in runs:
        ratio = f"{run.times_cheaper:.2f}" if run.times_cheaper else ""
        label = terminal.one_line(f"Warmfront, {run.settings}")
        grid.add_row(label, dollars(run.usd), ratio, f"{run.lookup_share:.1%}", style="bold")
    savings = (
        [run.settings, *map(dollars, [*run.savings.values(), sum(run.savings.values())])]
        for run in runs
    )
    tables = [grid, terminal.table(["~saved by", *mechanisms, ">in all"], savings)]
    if listed:
        bills = [comparison.plain_usd_by_transcript, *(run.usd_by_transcript for run in runs)]
        rows = (
            [one.name, f"{len(one.steps):,}", *map(dollars, usd)]
            for one, *usd in zip(listed, *bills, strict=True)
        )
        columns = ["~conversation", ">steps", ">plain", *(f">{run.settings}" for run in runs)]
        tables.append(terminal.table(columns, rows))
    for table in tables:
        terminal.say()
        terminal.show(table)
    if refused := max(run.refused_calls for run in runs):
        terminal.paragraph(
            f"\nThe loop refused {terminal.counted(refused, 'recorded call')}, as when arguments "
            "do not fit a tool's definition. Their results are missing from Warmfront's bill."
        )


def _explain(found: Found, transcripts: list[Transcript]) -> None:
    terminal.paragraph(f"\n{LEGEND}")
    if sizes := list(filter(None, map(prefix.unrecorded_tokens, transcripts))):
        terminal.paragraph(
            f"\nThe system prompt of {terminal.counted(len(sizes), 'conversation')} is not "
            f"recorded. It had about {statistics.median(sizes):,.0f} tokens, which would add to "
            "every bill and narrow the ratio. --fill-prefix adds a stand-in."
        )
    if found.notes:
        terminal.say("\nSkipped or changed:")
    for what, count in found.notes.most_common():
        terminal.say(f"{count:>7,} {what}")
    if found.skipped_files:
        terminal.say(f"\nSkipped {terminal.counted(len(found.skipped_files), 'file')}:")
    for mistake in found.skipped_files[:SHOWN_FILES]:
        terminal.say(f"  {mistake}")
    if len(found.skipped_files) > SHOWN_FILES:
        terminal.say("  --json lists the rest.")
