"""Finding the functions behind an agent, which travels without them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from types import ModuleType
from typing import Any, Protocol, TypeVar

from pydantic import TypeAdapter

from warmfront.shared.definitions.agent import Agent, adapter_of, schema_of
from warmfront.shared.definitions.bindings import OPAQUE
from warmfront.shared.definitions.hooks import Hook
from warmfront.shared.definitions.mcp import McpServer
from warmfront.shared.definitions.pipeline import AnyStep, Pipeline
from warmfront.shared.definitions.policies import Layer
from warmfront.shared.definitions.signatures import as_written
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.errors import Failure, did_you_mean
from warmfront.shared.records.jobs import RunSpec
from warmfront.workers.agent.cancellation import Halt, MissingCode
from warmfront.workers.functions.registry import AppFunctions, FunctionSource, JobFunctions

Function = Callable[..., Any]
Code = Tool | Layer | Hook
C = TypeVar("C", Tool, Layer, Hook)


@dataclass(frozen=True)
class AgentCode:
    tools: dict[str, Tool] = field(default_factory=dict)
    layers: dict[str, Function] = field(default_factory=dict)
    output_type: TypeAdapter[Any] | None = None
    hooks: Sequence[Hook] = ()


class CodeSource(Protocol):
    functions: FunctionSource

    def find(self, run: RunSpec, agent: Agent) -> AgentCode:
        """Raises a `Halt` unless every tool, layer and hook is found."""


class JobCode:
    """For an embedded worker: each job's own agents, closures included."""

    def __init__(
        self, casts: Mapping[str, Sequence[Agent]], steps: Mapping[str, Mapping[str, AnyStep]]
    ) -> None:
        self._casts = casts
        self.functions: FunctionSource = JobFunctions(steps)

    def find(self, run: RunSpec, agent: Agent) -> AgentCode:
        cast, (number, *path) = self._casts.get(run.job, ()), run.code
        source = cast[int(number)] if int(number) < len(cast) else None
        for name in path:
            source = source and source.delegate(name)
        code = _code_of(source) if source and source.name == agent.name else AgentCode()
        missing = [tool.name for tool in agent.tools if tool.name not in code.tools]
        missing += [one.name for one in agent.context.layers if one.name not in code.layers]
        hooks = {one.name for one in code.hooks}
        missing += [one.name for one in agent.hooks if one.name not in hooks]
        if missing:
            message = (
                f"Agent {agent.name!r} has no function for {missing[0]!r} in this process. "
                "To resume a job that another process began, pass its agent or pipeline to resume."
            )
            raise Halt(Failure("configuration", message))
        return code


class AppCode:
    """For a cluster's worker: the tools, agents and pipelines that its modules define."""

    def __init__(self, modules: Sequence[ModuleType]) -> None:
        found = list(definitions_in(modules))
        self.mcp_servers = list({id(s): s for s in found if isinstance(s, McpServer)}.values())
        self.functions: FunctionSource = AppFunctions(modules, _named_in(modules))
        self._offered = {id(value) for value in _named_in(modules)}
        self._agents: dict[str, list[Agent]] = defaultdict(list)
        self._named: dict[tuple[type, str], list[Code]] = defaultdict(list)
        for one in found:
            if isinstance(one, Agent):
                self._agents[one.name].append(one)
            elif isinstance(one, Code) and one.function:
                self._named[type(one), one.name].append(one)

    def find(self, run: RunSpec, agent: Agent) -> AgentCode:
        namesakes = self._agents.get(agent.name, [])
        tools = [tool for one in namesakes for tool in one.tools]
        layers = [layer for one in namesakes for layer in one.context.layers]
        types = (one.output for one in namesakes if adapter_of(one.output))
        found = {one.name: self._find(one, agent, layers)[0] for one in agent.context.layers}
        return AgentCode(
            {t.name: reduce(Tool.no_laxer_than, self._find(t, agent, tools)) for t in agent.tools},
            {name: layer.function for name, layer in found.items() if layer.function},
            adapter_of(next((one for one in types if schema_of(one) == agent.output), None)),
            self._hooks(agent, namesakes),
        )

    def _hooks(self, agent: Agent, namesakes: Sequence[Agent]) -> list[Hook]:
        """The client's, and then any that the worker's agent has and an older client lacks."""
        own = [hook for one in namesakes for hook in one.hooks]
        hooks = {hook.name: self._find(hook, agent, own)[0] for hook in agent.hooks}
        for hook in own:
            if hook.function and sum(other.name == hook.name for other in own) == len(namesakes):
                hooks.setdefault(hook.name, hook)
        return list(hooks.values())

    def _find(self, wanted: C, agent: Agent, own: list[C]) -> list[C]:
        """The worker's definitions of it, all with one function."""
        own = [one for one in own if one.name == wanted.name and one.function]
        others = [one for one in self._candidates(wanted) if isinstance(one, type(wanted))]
        for candidates in (own, others):
            found = [one for one in candidates if wanted.binding in (None, one.binding)]
            # Functions that were made alike, and bound to the same values, are one.
            is_known = wanted.binding and not wanted.binding.startswith(OPAQUE)
            kinds = {(_origin(one), is_known or _function(one)) for one in found}
            if len(kinds) == 1:
                return found
        what = f"{type(wanted).__name__.lower()} {wanted.name!r} of agent {agent.name!r}"
        if kinds:
            raise MissingCode(
                f"The worker's --app module has {len(kinds)} functions that could be the "
                f"{what}. Define the agent there too, under a name of its own."
            )
        if own or others:
            raise MissingCode(
                f"The {what} is bound to other values than the worker's, by a partial, a closure "
                "or an object, and those cannot travel. Import one definition on both sides."
            )
        hint = did_you_mean(wanted.name, (n for _, n in self._named if n != wanted.name))
        raise MissingCode(f"The worker's --app module does not define the {what}.{hint}")

    def _candidates(self, wanted: Code) -> list[Code]:
        """For an agent that the modules do not define, or that they define twice."""
        named = self._named.get((type(wanted), wanted.name), [])
        if not isinstance(wanted, Tool) or wanted.origin is None:
            return named
        tools = [one for one in named if isinstance(one, Tool) and one.origin == wanted.origin]
        same = [t for t in tools if _definition(t) == _definition(wanted)]
        # Another agent's tool must be the very same, which a closure cannot be known to be.
        may_borrow = same if "<locals>" not in wanted.origin else []
        offered = [tool for tool in same or tools if id(tool) in self._offered]
        return [*may_borrow, *offered]


def _definition(tool: Tool) -> tuple[str, dict[str, Any]]:
    return tool.description, tool.input_schema


def _function(holder: Code) -> Function | None:
    return holder.function and as_written(holder.function)


def _origin(holder: Code) -> str | None:
    return getattr(holder, "origin", None)


def _code_of(agent: Agent) -> AgentCode:
    return AgentCode(
        {tool.name: tool for tool in agent.tools if tool.function},
        {layer.name: layer.function for layer in agent.context.layers if layer.function},
        adapter_of(agent.output),
        [hook for hook in agent.hooks if hook.function],
    )


def definitions_in(modules: Sequence[ModuleType]) -> Iterator[object]:
    """What the modules name, what their lists and dicts hold, and all that those refer to."""
    for value in _named_in(modules):
        yield from _with_parts(value)


def _named_in(modules: Sequence[ModuleType]) -> Iterator[object]:
    for module in modules:
        for name, value in vars(module).items():
            if not name.startswith("__"):
                members = value.values() if isinstance(value, dict) else value
                yield from members if isinstance(value, list | tuple | dict) else [value]


def _with_parts(value: object) -> Iterator[object]:
    if isinstance(value, Pipeline):
        for agent in (agent for step in value.all_steps for agent in step.cast):
            yield from _with_parts(agent)
    elif isinstance(value, Agent):
        for agent in value.team:
            yield from (agent, *agent.code)
    elif isinstance(value, Code | McpServer):
        yield value
