"""An agent's settings for its context, its cache and the presentation of its tools."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from warmfront.shared.definitions.base import Definition, Many, Name, Prose
from warmfront.shared.definitions.bindings import binding_of

Ttl = Literal["5m", "1h"]
"""A cache's short and long lifetimes, by their lengths on Claude. `Model.lifetime` has others'."""
TTL_SECONDS: dict[Ttl, float] = {"5m": 300.0, "1h": 3600.0}
Tier = Literal["small", "medium", "large"]


class Layer(Definition):
    """A context layer of your own. Like a tool, it travels by name."""

    name: Name
    function: Callable[..., Any] | None = Field(default=None, exclude=True, repr=False)
    binding: str | None = None
    """As for a `Tool`."""


def layer(function: Callable[..., Any]) -> Layer:
    """Make a `Layer` of a pure function from a `Scene` to the edits that it proposes."""
    return Layer(name=function.__name__, function=function, binding=binding_of(function))


class Compaction(Definition):
    """When and how older history is replaced by a summary."""

    enabled: bool = True
    threshold_percent: Annotated[float, Field(gt=0, le=100)] = 85
    keep_recent_messages: PositiveInt = 10
    keep_recent_tokens: NonNegativeInt | None = None
    """Unset, it is 20,000 (at most a tenth of the window) at the threshold, and 0 before it."""
    context_tokens: Annotated[int, Field(ge=1000)] | None = None
    """The window, where the catalogue's is wrong or you want a smaller one."""
    model: str | None = None
    """Unset, the cheaper of the provider's small model and the agent's own, call by call."""
    summary_words: PositiveInt = 600
    prompt: Prose = ""
    replace_instructions: bool = False
    user_message_chars: NonNegativeInt = 6_000
    """How much of the users' summarised messages stays word for word."""

    @model_validator(mode="after")
    def _has_instructions(self) -> Self:
        if self.replace_instructions and not self.prompt.strip():
            raise ValueError("replace_instructions needs a prompt")
        return self


class ContextPolicy(Definition):
    """What may leave the prompt. Everything that leaves can be recalled."""

    editing: bool = True
    min_tokens: NonNegativeInt = 24_000
    """A shorter history is not edited to save money. The prefix and first message do not count."""
    max_tokens: PositiveInt | None = None
    """A prompt above this size is edited, whatever that costs."""
    keep_results: NonNegativeInt = 12
    """The latest results stay as first shown, and so do as many that read something back."""

    thinking_turns: NonNegativeInt = 10
    history_turns: PositiveInt = 15
    history_turns_by_channel: dict[str, PositiveInt] = Field(default_factory=dict)
    mask_above_chars: NonNegativeInt = 120_000
    mask_until_chars: NonNegativeInt = 80_000
    keep_standard_results: NonNegativeInt = 25
    keep_ephemeral_results: NonNegativeInt = 10
    compaction: Compaction = Field(default_factory=Compaction)

    workspace_instructions: Prose = ""
    workspace_chars: NonNegativeInt = 3_000
    rehydrate_chars: NonNegativeInt = 12_000
    """How much real text comes back after a summary: files in use, and key lines of the rest."""
    rehydrate_files: NonNegativeInt = 5
    rehydrate_file_chars: NonNegativeInt = 8_000

    fresh_chars: Annotated[int, Field(ge=500)] = 60_000
    """A result up to this size is shown whole when it arrives, and while it is recent."""
    inline_chars: Annotated[int, Field(ge=500)] = 8_000
    """An older result above this size is the first to shrink at a rewrite."""
    inline_file_chars: Annotated[int, Field(ge=500)] = 15_000
    """For file reads and MCP tools."""
    inline_limit_chars: Annotated[int, Field(ge=500)] = 100_000
    """No result is shown whole above this size, even with editing off."""

    layers: Many[Layer] = ()


class CachePolicy(Definition):
    """How the provider's prompt cache is used. The defaults decide by expected cost."""

    enabled: bool = True
    ttl: Ttl | Literal["auto"] = "auto"
    keep_alive: bool = True
    warm_up: bool = True
    """Whether calls that share a cold prefix wait for the first of them to write it."""
    pad: bool = True
    explicit: Literal["auto", "always", "never"] = "auto"
    """Gemini's explicit caches."""


class ToolPolicy(Definition):
    """Which definitions the model gets from the start, and how long they are."""

    defer_above_tokens: NonNegativeInt | None = 6_000
    """Larger sets of definitions are deferred. `None` never defers by size."""
    lean: bool | Literal["auto"] = "auto"
    always_load: Many[str] = ()
    never_load: Many[str] = ()
    """Names or shell-style patterns, like `always_load`. These are only ever discovered."""
    tier: Tier | None = None
    """Unset, it follows from the catalogue."""
