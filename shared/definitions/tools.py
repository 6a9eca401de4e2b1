"""Tools: what the model is told, how a call is treated, and the function that answers it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, overload

from pydantic import Field, field_validator

from warmfront.shared.definitions.base import Definition, Prose, Seconds
from warmfront.shared.definitions.bindings import binding_of
from warmfront.shared.definitions.hooks import require_parameters
from warmfront.shared.definitions.signatures import as_written, describe_function
from warmfront.shared.json_schema.validation import checked_schema

ToolKind = Literal["file_read", "file_write", "exec", "web", "image", "memory", "other"]
Retention = Literal["protected", "standard", "ephemeral"]
Trust = Literal["guest", "user", "admin"]
ToolName = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")]

RECALL, DISCOVER, CALL_TOOL, DELEGATE = "recall", "discover_tools", "call_tool", "delegate"
BUILT_IN_NAMES = frozenset({RECALL, DISCOVER, CALL_TOOL, DELEGATE})
SUMMARY_CHARS = 149


def trusted(sender: Trust, needed: Trust) -> bool:
    levels = get_args(Trust)
    return levels.index(sender) >= levels.index(needed)


class Tool(Definition):
    """A tool, called as `function(**arguments)`. The function never leaves its process."""

    name: ToolName
    description: Prose = ""
    input_schema: dict[str, Any] = Field(default_factory=lambda: {"type": "object"})
    function: Callable[..., Any] | None = Field(default=None, exclude=True, repr=False)
    kind: ToolKind = "other"

    summary: Annotated[Prose, Field(max_length=SUMMARY_CHARS)] | None = None
    """What the model chooses the tool by, where definitions are shortened."""
    read_only: bool | None = None
    """Whether it has no side effects. By default only `file_read` tools count as such."""
    idempotent: bool = False
    """Whether a call that a crash interrupted may run again."""
    approval: bool = False
    """Whether a call waits for a person. Given a function of `(ctx, arguments)`, that decides."""
    approval_rule: Callable[..., Any] | None = Field(default=None, exclude=True, repr=False)
    conditional: bool = False
    """Whether `approval` was given as a function."""
    timeout_seconds: Seconds = 3600
    trust: Trust = "guest"
    """The least trust that the sender needs."""
    channels: tuple[str, ...] = ()
    """The channels where it is loaded from the start. Empty means all."""
    retention: Retention | None = None
    """How long results stay unmasked. By default it follows from `kind` and `source`."""
    source: str | None = None
    """The MCP server that provides it."""
    origin: str | None = None
    """The function's qualified name, which tells same-named tools apart on a worker."""
    binding: str | None = None
    """A digest of the values that the function is bound to. A worker's must have the same."""

    def __init__(self, *values: Any, **fields: Any) -> None:
        names = ("name", "description", "input_schema", "function", "kind")
        if len(values) > len(names):
            raise TypeError(f"Tool takes {', '.join(names)} by position, and the rest by keyword.")
        fields = dict(**dict(zip(names, values, strict=False)), **fields)
        fields.setdefault("origin", getattr(fields.get("function"), "__qualname__", None))
        if "binding" not in fields and callable(function := fields.get("function")):
            fields["binding"] = binding_of(as_written(function))
        if callable(rule := fields.get("approval")):
            require_parameters("A function for approval", rule, ("ctx", "arguments"))
            fields |= {"approval": True, "approval_rule": rule, "conditional": True}
        super().__init__(**fields)

    @field_validator("name")
    @classmethod
    def _not_built_in(cls, name: str) -> str:
        if name in BUILT_IN_NAMES:
            raise ValueError(f"{name!r} is the name of a built-in tool")
        return name

    @field_validator("input_schema")
    @classmethod
    def _describes_an_object(cls, schema: dict[str, Any]) -> dict[str, Any]:
        if "object" not in schema.get("type", "object"):
            raise ValueError("a tool's input schema must have the type 'object'")
        return checked_schema(
            {**schema, "type": "object"} if "type" in schema else {"type": "object", **schema}
        )

    @property
    def has_side_effects(self) -> bool:
        return not (self.kind == "file_read" if self.read_only is None else self.read_only)

    def no_laxer_than(self, other: Tool) -> Tool:
        """With the stricter of the two definitions' safeguards."""
        asking = [one for one in (self, other) if one.approval]
        rules = {one.approval_rule for one in asking} - {None}
        conditional = len(rules) == 1 and all(one.conditional for one in asking)
        changes = {
            "approval": bool(asking),
            "conditional": conditional,
            "approval_rule": rules.pop() if conditional else None,
            "trust": self.trust if trusted(self.trust, other.trust) else other.trust,
            "idempotent": self.idempotent and other.idempotent,
        }
        is_same = all(getattr(self, name) == value for name, value in changes.items())
        return self if is_same else self.model_copy(update=changes)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Call the function directly, as your own tests would."""
        if self.function is None:
            raise TypeError(f"Tool {self.name!r} has no function in this process.")
        return as_written(self.function)(*arguments, **keywords)


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(**options: Any) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None, /, **options: Any
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a `Tool` of a typed function, sync or async. The options are `Tool`'s fields."""

    def build(function: Callable[..., Any]) -> Tool:
        return Tool(**{**describe_function(function), **options})

    return build(function) if function else build
