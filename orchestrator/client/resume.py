"""What a resume takes from a definition that has changed since its job was submitted."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence

from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.pipeline.plan import cast_of
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.records.jobs import JobSpec, run_id

SETTINGS = frozenset(
    {"model", "max_steps", "max_tokens", "thinking", "effort", "output_retries", "budget", "cache"}
    | {"context", "fallback", "settings"}
)
"""The rest is in prompts that the job has begun on."""

logger = logging.getLogger("warmfront")


def changed_settings(
    backend: Backend, job: JobSpec, definition: Agent | Pipeline
) -> dict[str, str]:
    """For `JobSpec.settings`."""
    if job.kind == "pipeline":
        stored = cast_of(backend.waves.plan(job.pipeline).pipeline)
    else:
        runs = backend.store.runs.records([run_id(job.id, 0, 0)])
        stored = [Agent.model_validate_json(backend.store.blobs.get(r.spec.agent)) for r in runs]
    given, changed = dict(_members(cast_of(definition))), {}
    for place, old in _members(stored):
        if (new := given.get(place)) is None or new.name != old.name:
            continue
        settings = new.model_dump_json(include=set(SETTINGS))
        if settings != old.model_dump_json(include=set(SETTINGS)):
            changed[place] = settings
        if new.system_text != old.system_text:
            logger.warning("Job %s keeps the instructions that %r began with.", job.id, old.name)
    return changed


def _members(cast: Sequence[Agent], above: str = "") -> Iterator[tuple[str, Agent]]:
    for number, agent in enumerate(cast):
        place = f"{above}/{agent.name}" if above else str(number)
        yield place, agent
        yield from _members(agent.delegates, place)
