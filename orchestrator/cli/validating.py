"""`validate`: checks a file and its inputs, and says how they were understood."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.due import show_estimate
from warmfront.orchestrator.cli.exits import Exit
from warmfront.orchestrator.estimate.bill import estimate
from warmfront.orchestrator.graph.order import Graph
from warmfront.orchestrator.loaders.definitions import Loaded, read_definition
from warmfront.orchestrator.loaders.fitting import fit, inputs_of
from warmfront.orchestrator.loaders.inputs import gather_inputs
from warmfront.orchestrator.loaders.source import FileError
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.functions import Function
from warmfront.shared.definitions.pipeline import Loop, Step
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.records import documents
from warmfront.shared.settings import Settings


def report_on(
    file: str,
    apps: Sequence[str],
    assignments: Sequence[str],
    inputs_file: Path | None,
    estimating: Mapping[str, Any],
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
    definition, bill = loaded.definition, None
    if not isinstance(definition, Agent) and (inputs or not inputs_of(definition)):
        try:
            bill = estimate(definition, inputs, estimating, Settings.load())
        except InvalidRequest as error:  # A model's prices may be known only to the workers.
            terminal.note(f"There is no estimate. {error}")
    if as_json:
        dumped = definition.model_dump(mode="json", exclude_defaults=True)
        shown = documents.decode(
            documents.Encoder("the inputs").encode(inputs), documents.described
        )
        terminal.say_json({"valid": True, "definition": dumped, "inputs": shown, "estimate": bill})
    elif isinstance(definition, Agent):
        tools = terminal.counted(len(definition.tools), "tool")
        terminal.say(f"Agent {definition.name} is valid: {definition.model}, with {tools}.")
    else:
        terminal.say(f"Pipeline {definition.name} is valid.")
        for line in _outline(Graph(definition)):
            terminal.say(line)
        steps = [step.name for step in definition.all_steps]
        for name in inputs_of(definition):
            if name not in inputs:
                terminal.say(f"It needs the input {name}.{did_you_mean(name, steps)}")
        if bill:
            show_estimate(bill)
    return Exit.OK


def _outline(graph: Graph) -> Iterator[str]:
    waves = ([name for name in wave if not graph.members(name)] for wave in graph.waves)
    for number, wave in enumerate(filter(None, waves), 1):
        yield f"Wave {number}: {', '.join(wave)}"
    for name, step in graph.steps.items():
        if step.when:
            yield f"{name} runs only when {_in_words(step.when)}."
        if isinstance(step, Step) and step.cheaper_model:
            fields = ", ".join(step.agree_on) or "every field"
            yield (
                f"{name} moves to {step.cheaper_model} if {step.agreement * 100:g}% of answers "
                f"agree on {fields}. Estimates leave that out."
            )
        if isinstance(step, Loop):
            until = f" until {_in_words(step.until)}" if step.until else ""
            rounds = terminal.counted(step.max_rounds, "round")
            yield f"{name} repeats {', '.join(graph.members(name))}{until}, for {rounds} at most."


def _in_words(condition: Mapping[str, Any] | Function) -> str:
    if isinstance(condition, Function):
        return f"{condition.name}() is true"
    said = (f"{path} is {json.dumps(one, ensure_ascii=False)}" for path, one in condition.items())
    return " and ".join(said)


def checked_inputs(loaded: Loaded, given: Mapping[str, Any]) -> dict[str, Any]:
    """Says how they were read, and raises if the pipeline cannot run on them."""
    if isinstance(loaded.definition, Agent):
        raise InvalidRequest("An agent takes a task, and no inputs.")
    inputs, remarks = fit(loaded.definition, given)
    for remark in remarks:
        terminal.note(remark)
    loaded.check(inputs)
    return inputs
