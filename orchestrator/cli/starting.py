"""`run`: submits what a file describes."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from warmfront.orchestrator.cli import origin, terminal
from warmfront.orchestrator.cli.exits import Exit
from warmfront.orchestrator.cli.following import Follower, Manner
from warmfront.orchestrator.cli.item_file import maps_of
from warmfront.orchestrator.cli.validating import checked_inputs
from warmfront.orchestrator.loaders.inputs import file_named_by, literal
from warmfront.orchestrator.loaders.source import read_text
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.errors import InvalidRequest


def start(
    file: str,
    apps: Sequence[str],
    task: str | None,
    inputs: Mapping[str, Any],
    options: dict[str, Any],
    manner: Manner,
) -> Exit:
    loaded = origin.read_to_run(file, apps)
    definition = loaded.definition
    if manner.detach and origin.is_embedded() and "finish_within_seconds" not in options:
        raise InvalidRequest("--detach needs a cluster (set WARMFRONT_REDIS_URL), or --within.")
    if manner.output and not maps_of(definition):
        raise InvalidRequest(
            f"--output is for the items of a map, and {definition.name!r} has none."
        )
    if isinstance(definition, Agent):
        if task is None or inputs:
            raise InvalidRequest(f'An agent takes a task and no inputs: warmfront run {file} "..."')
        task = _task(task)
    elif task is not None:
        raise InvalidRequest(f"A pipeline takes no task. Give {task!r} as --input NAME=VALUE.")
    else:
        inputs = checked_inputs(loaded, inputs)

    options["labels"] |= origin.labels_for(loaded, file, apps)
    with origin.client_for(loaded) as client:
        if isinstance(definition, Agent):
            job = client.run(definition, task or "", **options)
        else:
            job = client.submit(definition, inputs, **options)
        terminal.note(f"Job {job.id}", "dim")
        return Follower(client, job, manner, lambda: job.resume(definition)).to_the_end()


def _task(argument: str) -> str:
    if argument == "-":
        return sys.stdin.read()
    return read_text(path) if (path := file_named_by(argument)) else literal(argument)
