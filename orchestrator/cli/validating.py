"""`validate`: checks a file and its inputs, and says how they were understood."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.exits import Exit
from warmfront.orchestrator.files.definitions import Loaded, read_definition
from warmfront.orchestrator.files.inputs import describe, gather_inputs
from warmfront.orchestrator.files.source import FileError
from warmfront.orchestrator.graph import order
from warmfront.orchestrator.graph.templates import ITEM_NAMES, paths_in, root_of
from warmfront.shared.agent import Agent
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.pipeline import Pipeline
from warmfront.shared.settings import Settings


def report_on(
    file: str,
    apps: Sequence[str],
    assignments: Sequence[str],
    inputs_file: Path | None,
    *,
    as_json: bool,
) -> Exit:
    try:
        loaded = read_definition(file, apps, Catalogue(Settings.load().models).capabilities)
        inputs = gather_inputs(assignments, inputs_file)
        remarks = check_inputs(loaded, inputs) if assignments or inputs_file else None
    except FileError as error:
        if as_json:
            found = [
                {"file": str(path), "line": line, "column": column, "message": message}
                for (path, line, column), message in error.mistakes
            ]
            terminal.say_json({"valid": False, "mistakes": found})
        raise
    definition = loaded.definition
    if as_json:
        dumped = definition.model_dump(mode="json", exclude_defaults=True)
        terminal.say_json({"valid": True, "definition": dumped, "inputs": inputs})
    elif isinstance(definition, Agent):
        tools = terminal.counted(len(definition.tools), "tool")
        terminal.say(f"Agent {definition.name} is valid: {definition.model}, with {tools}.")
    else:
        terminal.say(f"Pipeline {definition.name} is valid.")
        for number, wave in enumerate(order.waves(definition), 1):
            terminal.say(f"Wave {number}: {', '.join(wave)}")
        for remark in _needed(definition) if remarks is None else remarks:
            terminal.say(remark)
    return Exit.OK


def check_inputs(loaded: Loaded, inputs: Mapping[str, Any]) -> list[str]:
    """Raises if the pipeline cannot run on them. Returns remarks on how they were read."""
    if isinstance(loaded.definition, Agent):
        raise InvalidRequest("An agent takes a task, and no inputs.")
    loaded.check(inputs)
    used = _inputs_of(loaded.definition)
    return [
        f"Input {name} is {describe(value)}."
        if name in used
        else f"Input {name} is not used by any step.{did_you_mean(name, used)}"
        for name, value in inputs.items()
    ]


def _needed(pipeline: Pipeline) -> list[str]:
    steps = [step.name for step in pipeline.steps]
    return [
        f"It needs the input {name}.{did_you_mean(name, steps)}" for name in _inputs_of(pipeline)
    ]


def _inputs_of(pipeline: Pipeline) -> list[str]:
    names = [root_of(path) for path in paths_in(pipeline.brief)]
    for step in pipeline.steps:
        used, source = [root_of(path) for path in paths_in(step.task)], order.map_source(step)
        names += [root_of(source), *(n for n in used if n not in ITEM_NAMES)] if source else used
    steps = {step.name for step in pipeline.steps}
    return [name for name in dict.fromkeys(names) if name not in steps]
