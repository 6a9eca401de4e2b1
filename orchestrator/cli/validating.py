"""`validate`: checks a file and its inputs, and says how they were understood."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.exits import Exit
from warmfront.orchestrator.graph import order
from warmfront.orchestrator.loaders.definitions import Loaded, read_definition
from warmfront.orchestrator.loaders.fitting import fit, inputs_of
from warmfront.orchestrator.loaders.inputs import gather_inputs
from warmfront.orchestrator.loaders.source import FileError
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.errors import InvalidRequest, did_you_mean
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
        if assignments or inputs_file:
            inputs = checked_inputs(loaded, inputs)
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
        steps = [step.name for step in definition.steps]
        for name in inputs_of(definition):
            if name not in inputs:
                terminal.say(f"It needs the input {name}.{did_you_mean(name, steps)}")
    return Exit.OK


def checked_inputs(loaded: Loaded, given: Mapping[str, Any]) -> dict[str, Any]:
    """Says how they were read, and raises if the pipeline cannot run on them."""
    if isinstance(loaded.definition, Agent):
        raise InvalidRequest("An agent takes a task, and no inputs.")
    inputs, remarks = fit(loaded.definition, given)
    for remark in remarks:
        terminal.note(remark)
    loaded.check(inputs)
    return inputs
