"""The definition of an agent."""

from __future__ import annotations

import inspect
import json
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    Required,
    Self,
    TypedDict,
    Unpack,
    overload,
)

from cachetools import LRUCache, cached
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    PydanticUserError,
    TypeAdapter,
    field_validator,
    model_validator,
)
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypeForm, TypeVar

from warmfront.shared import limits
from warmfront.shared.definitions.base import Definition, Many, Name, Prose
from warmfront.shared.definitions.budget import AgentBudget, Budget
from warmfront.shared.definitions.hooks import Hook
from warmfront.shared.definitions.model_settings import ModelSettings
from warmfront.shared.definitions.policies import CachePolicy, ContextPolicy, Layer, ToolPolicy
from warmfront.shared.definitions.server_tools import ServerTool
from warmfront.shared.definitions.tools import Tool, tool
from warmfront.shared.json_schema.validation import checked_schema


class _WithEmptyDefaults(GenerateJsonSchema):
    """Other factories may give another value each time, which would change the prompt."""

    def get_default_value(self, schema: Any) -> Any:
        factory = schema.get("default_factory")
        return factory() if factory in (list, dict, set) else super().get_default_value(schema)


@cached(LRUCache(256), key=id, lock=threading.Lock())
def _typed(output: Any) -> tuple[Any, TypeAdapter[Any]]:
    """Keyed by identity, since types need not hash, and `A | B` equals `B | A`."""
    return output, TypeAdapter(output)


def adapter_of(output: Any) -> TypeAdapter[Any] | None:
    """What turns an answer into the output's type. A JSON Schema has none."""
    return None if output is None or isinstance(output, dict) else _typed(output)[1]


@lru_cache(256)
def _schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    return adapter.json_schema(schema_generator=_WithEmptyDefaults)


def schema_of(output: Any) -> dict[str, Any]:
    adapter = adapter_of(output)
    return dict(_schema(adapter) if adapter else output)


def _checked_output(output: Any) -> Any:
    if isinstance(output, dict):
        return checked_schema(output)
    wrong = f"{output!r:.80} is neither a JSON Schema nor a type that Pydantic reads from JSON"
    if isinstance(output, str | list | tuple | BaseModel) or inspect.isroutine(output):
        raise ValueError(wrong)
    try:
        if not (isinstance(output, type) and issubclass(output, BaseModel)):
            schema_of(output)  # A model may still be waiting for a name that it refers to.
    except (PydanticUserError, TypeError, AttributeError):
        raise ValueError(wrong) from None
    return output


Effort = Literal["low", "medium", "high", "xhigh", "max"]
Output = TypeVar("Output", default=Any, covariant=True)
OutputType = Annotated[Any, AfterValidator(_checked_output), PlainSerializer(schema_of)]


class _Fields(TypedDict, total=False):
    """An agent's other fields, for type checkers."""

    name: Required[str]
    model: Required[str]
    fallback: Sequence[str]
    instructions: str
    role: str
    description: str
    tools: Sequence[Callable[..., Any]]
    server_tools: Sequence[ServerTool]
    mcp_servers: Sequence[str]
    delegates: Sequence[Agent]
    hooks: Sequence[Hook]
    output_retries: int
    budget: Budget
    max_steps: int
    max_tokens: int
    thinking: Literal["adaptive", "disabled"] | int | None
    effort: Effort | None
    settings: ModelSettings
    context: ContextPolicy
    cache: CachePolicy
    tool_policy: ToolPolicy


class Agent(Definition, Generic[Output]):
    """A model, its instructions and its tools. Agents travel as data, without their code."""

    name: Name
    model: Name
    fallback: Annotated[Many[Name], Field(max_length=limits.FALLBACKS)] = ()
    """Models that a run moves to, in this order, when its own is overloaded or out of quota."""
    instructions: Prose = ""
    role: Prose = ""
    """Instructions of this agent alone, placed after all that it shares with others."""
    description: Prose = ""
    """What an agent that can delegate to this one is told about it."""
    tools: Annotated[Many[Tool], Field(max_length=limits.TOOLS)] = ()
    server_tools: Many[ServerTool] = ()
    """Tools that the provider runs."""
    mcp_servers: Many[Name] = ()
    """Names of servers that the workers declare."""
    delegates: Many[Agent] = ()
    hooks: Annotated[Many[Hook], Field(max_length=limits.HOOKS)] = ()
    output: OutputType | None = None
    output_retries: NonNegativeInt = 2

    budget: AgentBudget = Field(default_factory=Budget)
    max_steps: Annotated[int, Field(gt=0, le=limits.AGENT_STEPS)] = 200
    max_tokens: PositiveInt = 16_000
    thinking: Literal["adaptive", "disabled"] | Annotated[int, Field(ge=1024)] | None = None
    """Unset, the model's default. A number is a budget of thinking tokens."""
    effort: Effort | None = None
    settings: ModelSettings = Field(default_factory=ModelSettings)

    context: ContextPolicy = Field(default_factory=ContextPolicy)
    cache: CachePolicy = Field(default_factory=CachePolicy)
    tool_policy: ToolPolicy = Field(default_factory=ToolPolicy)

    if TYPE_CHECKING:  # mypy infers a union only from a parameter that is a bare TypeForm.

        @overload
        def __init__(
            self, *, output: dict[str, Any] | None = None, **fields: Unpack[_Fields]
        ) -> None: ...
        @overload
        def __init__(self, *, output: TypeForm[Output], **fields: Unpack[_Fields]) -> None: ...
        def __init__(self, **fields: Any) -> None: ...

    else:

        def __class_getitem__(cls, output):
            """The parameter is for type checkers. Pydantic would make a class for each."""
            return cls

    @field_validator("tools", mode="before")
    @classmethod
    def _accept_plain_functions(cls, tools: Any) -> Any:
        if not isinstance(tools, list | tuple):
            return tools
        return [tool(t) if callable(t) and not isinstance(t, Tool) else t for t in tools]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for what, named in (
            ("tools", (*self.tools, *self.server_tools)),
            ("delegates", self.delegates),
            ("hooks", self.hooks),
        ):
            for name, count in Counter(item.name for item in named).items():
                if count > 1:
                    raise ValueError(f"{count} {what} are named {name!r}")
        if len(set(self.models)) < len(self.models):
            raise ValueError("fallback repeats a model")
        if isinstance(self.thinking, int) and self.thinking >= self.max_tokens:
            raise ValueError("max_tokens includes thinking, so it must be larger than thinking")
        limits.require_within("levels of delegation", self.depth, limits.DELEGATION_DEPTH)
        return self

    @property
    def models(self) -> tuple[str, ...]:
        return self.model, *self.fallback

    @property
    def depth(self) -> int:
        return max((delegate.depth + 1 for delegate in self.delegates), default=0)

    @property
    def team(self) -> list[Agent]:
        """This agent, its delegates, and theirs."""
        return [self, *(member for delegate in self.delegates for member in delegate.team)]

    @property
    def code(self) -> tuple[Tool | Layer | Hook, ...]:
        """All that has a function behind it."""
        return *self.tools, *self.context.layers, *self.hooks

    @property
    def system_text(self) -> str:
        """Everything that the agent is told before a task, from most shared to least."""
        parts = [self.instructions, self.role]
        if self.output is not None:
            schema = json.dumps(schema_of(self.output), ensure_ascii=False)
            parts.append(
                f"Give your final answer as JSON alone, valid under this schema:\n{schema}"
            )
        return "\n\n".join(part for part in parts if part.strip())

    def delegate(self, name: str) -> Agent | None:
        return next((agent for agent in self.delegates if agent.name == name), None)

    def replace(self, **changes: Any) -> Agent[Output]:
        """A copy with some fields changed, validated like a new agent."""
        return Agent(**{**dict(self), **changes})
