"""A request as a script sees it, the same for every provider."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Provider = Literal["anthropic", "gemini", "openai", "openai-compatible"]


@dataclass(frozen=True)
class ToolResult:
    name: str
    text: str
    is_error: bool = False


class Part(NamedTuple):
    """One block of the prompt. `role` is "tools", "system", "user" or "assistant"."""

    role: str
    text: str
    is_text: bool = False
    result: ToolResult | None = None


@dataclass(eq=False)
class Request:
    provider: Provider
    model: str
    body: Json = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    system: str = field(repr=False)
    tools: list[str]
    # Most scripts look at little of a long prompt, so it is rendered on first use.
    _render: Callable[[], list[Part]] = field(repr=False)

    @cached_property
    def _turns(self) -> list[list[Part]]:
        turns: list[list[Part]] = []
        for part in self._render():
            if turns and turns[-1][0].role == part.role:
                turns[-1].append(part)
            else:
                turns.append([part])
        return turns

    @cached_property
    def text(self) -> str:
        """All that the model can see, one block to a line."""
        return "\n".join(part.text for turn in self._turns for part in turn if part.text)

    @property
    def user_text(self) -> str:
        """The text of the latest user turn that has any."""
        for turn in reversed(self._turns):
            if turn[0].role == "user" and (texts := [p.text for p in turn if p.is_text]):
                return "\n".join(texts)
        return ""

    @property
    def last_text(self) -> str:
        """The final block's text if it is a text block."""
        last = self._turns[-1][-1] if self._turns else Part("user", "")
        return last.text if last.is_text else ""

    @property
    def tool_results(self) -> list[ToolResult]:
        """The tool results in the final turn, not counting a system message after it."""
        final = next((turn for turn in reversed(self._turns) if turn[0].role != "system"), [])
        return [part.result for part in final if part.result]

    @property
    def step(self) -> int:
        """How many assistant turns the prompt holds."""
        return sum(turn[0].role == "assistant" for turn in self._turns)
