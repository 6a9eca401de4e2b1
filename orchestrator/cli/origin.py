"""Where a job's functions come from, so that another process can go on with it days later.

Code never travels with a job. In embedded mode `run` and `chat` therefore label it with the file,
the modules and the folder that it began with.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.client.resume import SETTINGS
from warmfront.orchestrator.loaders.definitions import Loaded, read_definition
from warmfront.orchestrator.loaders.modules import defined_in
from warmfront.orchestrator.pipeline.plan import cast_of
from warmfront.shared import limits
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.definitions.agent import Agent, schema_of
from warmfront.shared.definitions.hooks import Hook
from warmfront.shared.definitions.mcp import McpServer
from warmfront.shared.definitions.pipeline import AnyStep, Loop, Pipeline, Step
from warmfront.shared.definitions.policies import Layer
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.jobs import JobSpec
from warmfront.shared.settings import Settings

PREFIX = "cli."
FILE, FOLDER, APP = f"{PREFIX}file", f"{PREFIX}folder", f"{PREFIX}app"
C = TypeVar("C", Tool, Layer, Hook)


def is_embedded() -> bool:
    return Settings.load().redis_url is None


def read_to_run(file: str, apps: Sequence[str]) -> Loaded:
    """A cluster's workers may know models that this process does not."""
    settings = Settings.load()
    if settings.redis_url:
        return read_definition(file, apps)
    return read_definition(file, apps, Catalogue(settings.models).capabilities)


def client_for(loaded: Loaded | None) -> Client:
    servers = defined_in(loaded.modules, McpServer) if loaded and is_embedded() else []
    return Client(mcp_servers=servers)


def labels_for(loaded: Loaded, file: str, apps: Sequence[str]) -> dict[str, str]:
    if not (is_embedded() and needs_code(loaded.definition)):
        return {}
    labels = {FILE: file, FOLDER: str(Path.cwd())}
    labels |= {f"{APP}.{number}": app for number, app in enumerate(apps)}
    fits = all(len(text) <= limits.NAME_CHARS and text.isprintable() for text in labels.values())
    return labels if fits else {}


@contextlib.contextmanager
def origin_of(job: JobSpec, file: str | None, apps: Sequence[str]) -> Iterator[Loaded | None]:
    """Unless a file is given, the block runs in the folder where the job began."""
    if file or FILE not in job.labels:
        yield read_definition(file, apps) if file else None
        return
    first_apps = [app for name, app in sorted(job.labels.items()) if name.startswith(APP)]
    given = [str(Path(app).resolve()) if app.endswith(".py") else app for app in apps]
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(contextlib.chdir(job.labels.get(FOLDER, ".")))
            loaded = read_definition(job.labels[FILE], given or first_apps)
        except (InvalidRequest, OSError) as error:
            raise InvalidRequest(
                f"{error}\nJob {job.id} began with {job.labels[FILE]} in {job.labels.get(FOLDER)}, "
                "and needs its tools. Nothing was changed. If they have moved, pass --file."
            ) from None
        yield loaded


def needs_code(definition: Agent | Pipeline) -> bool:
    agents = _with_delegates(cast_of(definition))
    steps = definition.all_steps if isinstance(definition, Pipeline) else ()
    has_functions = any(step.functions for step in steps)
    return has_functions or any(agent.code or agent.mcp_servers for agent in agents)


def with_functions(stored: Agent | Pipeline, loaded: Loaded | None) -> Agent | Pipeline:
    """The job as it was submitted, with today's functions and settings. Its prompts stay."""
    known = list(_with_delegates(cast_of(loaded.definition))) if loaded else []

    def function_for(wanted: C, agent: Agent, offered: Iterable[C]) -> C:
        found = [one for one in offered if one.name == wanted.name]
        origin = getattr(wanted, "origin", None)
        found.sort(key=lambda one: getattr(one, "origin", None) != origin)
        if not found:
            raise _lacks(f"agent {agent.name!r}", wanted.name, loaded)
        if isinstance(wanted, Tool) and isinstance(found[0], Tool):
            wanted = wanted.no_laxer_than(found[0])
        return wanted.model_copy(update={"function": found[0].function})

    def bound(agent: Agent) -> Agent:
        namesakes = [one for one in known if one.name == agent.name]
        tools = [tool for one in namesakes for tool in one.tools]
        layers = [layer for one in namesakes for layer in one.context.layers]
        hooks = [hook for one in namesakes for hook in one.hooks]
        own_layers = tuple(function_for(one, agent, layers) for one in agent.context.layers)
        outputs = (one.output for one in namesakes if one.output)
        if len({one.model_dump_json(include=set(SETTINGS)) for one in namesakes}) == 1:
            agent = agent.replace(**{name: getattr(namesakes[0], name) for name in SETTINGS})
            own_layers = tuple(agent.context.layers)
        return agent.replace(
            tools=[function_for(tool, agent, tools) for tool in agent.tools],
            context=agent.context.model_copy(update={"layers": own_layers}),
            hooks=[function_for(hook, agent, hooks) for hook in agent.hooks],
            delegates=list(map(bound, agent.delegates)),
            output=next((one for one in outputs if schema_of(one) == agent.output), agent.output),
        )

    if isinstance(stored, Agent):
        return bound(stored)
    today = loaded.definition if loaded else None
    steps = {step.name: step for step in today.all_steps} if isinstance(today, Pipeline) else {}

    def bound_step(step: AnyStep) -> AnyStep:
        offered = steps[step.name].functions if step.name in steps else {}
        for field in step.functions.keys() - offered.keys():
            raise _lacks(f"step {step.name!r}", step.functions[field].name, loaded)
        changes: dict[str, Any] = {field: offered[field] for field in step.functions}
        if step.function and isinstance(now := steps[step.name], Step):
            changes["idempotent"] = now.idempotent
            if now.output is not None and schema_of(now.output) == step.output_type:
                changes["output"] = now.output
        step = step.model_copy(update=changes)
        return step if isinstance(step, Loop) else step.with_agents(bound)

    return stored.with_steps(bound_step)


def _lacks(who: str, name: str, loaded: Loaded | None) -> InvalidRequest:
    source = f"{loaded.path} does not give it that" if loaded else "no file is known for it"
    return InvalidRequest(
        f"The job's {who} needs {name!r}, and {source}. Nothing was changed. "
        "Name the file that defines the job: --file FILE or --file app.py:NAME."
    )


def _with_delegates(agents: Iterable[Agent]) -> Iterator[Agent]:
    for agent in agents:
        yield from agent.team
