"""Finding the functions behind an agent, which travels without them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Protocol

from pydantic import BaseModel

from warmfront.shared.agent import Agent, schema_of
from warmfront.shared.errors import Failure, did_you_mean
from warmfront.shared.mcp import McpServer
from warmfront.shared.pipeline import Pipeline
from warmfront.shared.policies import Layer
from warmfront.shared.signatures import as_written
from warmfront.shared.tools import Tool
from warmfront.shared.work import RunSpec
from warmfront.workers.outcomes import Halt

Function = Callable[..., Any]


@dataclass(frozen=True)
class AgentCode:
    tools: dict[str, Function] = field(default_factory=dict)
    layers: dict[str, Function] = field(default_factory=dict)
    output_model: type[BaseModel] | None = None


class CodeSource(Protocol):
    def find(self, run: RunSpec, agent: Agent) -> AgentCode:
        """Raises `Halt` unless every tool and layer is found."""


class JobCode:
    """For an embedded worker: each job's own agents, closures included."""

    def __init__(self, casts: Mapping[str, Sequence[Agent]]) -> None:
        self._casts = casts

    def find(self, run: RunSpec, agent: Agent) -> AgentCode:
        cast, (number, *path) = self._casts.get(run.job, ()), run.code
        source = cast[int(number)] if int(number) < len(cast) else None
        for name in path:
            source = source and source.delegate(name)
        code = _code_of(source) if source and source.name == agent.name else AgentCode()
        missing = [tool.name for tool in agent.tools if tool.name not in code.tools]
        missing += [one.name for one in agent.context.layers if one.name not in code.layers]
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
        self._offered = {id(value) for value in _named_in(modules)}
        self._agents: dict[str, list[Agent]] = defaultdict(list)
        self._named: dict[tuple[type, str], list[Tool | Layer]] = defaultdict(list)
        for one in found:
            if isinstance(one, Agent):
                self._agents[one.name].append(one)
            elif isinstance(one, Tool | Layer) and one.function:
                self._named[type(one), one.name].append(one)

    def find(self, run: RunSpec, agent: Agent) -> AgentCode:
        namesakes = [_code_of(one) for one in self._agents.get(agent.name, ())]
        own_tools, own_layers = [c.tools for c in namesakes], [c.layers for c in namesakes]
        models = {code.output_model for code in namesakes if code.output_model}
        return AgentCode(
            {tool.name: self._function(tool, agent, own_tools) for tool in agent.tools},
            {one.name: self._function(one, agent, own_layers) for one in agent.context.layers},
            next((model for model in models if schema_of(model) == agent.output), None),
        )

    def _function(
        self, wanted: Tool | Layer, agent: Agent, own: list[dict[str, Function]]
    ) -> Function:
        functions = [named[wanted.name] for named in own if wanted.name in named]
        if len(_distinct(functions)) != 1:
            functions = [one.function for one in self._candidates(wanted) if one.function]
        if len(distinct := _distinct(functions)) == 1:
            return functions[0]
        what = f"{type(wanted).__name__.lower()} {wanted.name!r} of agent {agent.name!r}"
        if distinct:
            message = (
                f"The worker's --app module has {len(distinct)} functions that could be the "
                f"{what}. Define the agent there too, under a name of its own."
            )
        else:
            hint = did_you_mean(wanted.name, (n for _, n in self._named if n != wanted.name))
            message = f"The worker's --app module does not define the {what}.{hint}"
        raise Halt(Failure("configuration", message))

    def _candidates(self, wanted: Tool | Layer) -> list[Tool | Layer]:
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


def _distinct(functions: Iterable[Function]) -> set[Function]:
    return set(map(as_written, functions))


def _code_of(agent: Agent) -> AgentCode:
    return AgentCode(
        {tool.name: tool.function for tool in agent.tools if tool.function},
        {layer.name: layer.function for layer in agent.context.layers if layer.function},
        agent.output if isinstance(agent.output, type) else None,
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
        for agent in (agent for step in value.steps for agent in step.cast):
            yield from _with_parts(agent)
    elif isinstance(value, Agent):
        for agent in value.team:
            yield from (agent, *agent.tools, *agent.context.layers)
    elif isinstance(value, Tool | Layer | McpServer):
        yield value
