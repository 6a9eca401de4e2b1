"""Tools that the provider runs itself, inside one call."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from warmfront.shared.definitions.base import Definition, Many, Name

ServerToolName = Literal["web_search", "web_fetch", "code_execution"]


class _WebTool(Definition):
    max_uses: Annotated[int, Field(gt=0, le=100)] | None = None
    """In one call of the model. Unset, 3 where the provider can be held to a number."""
    allowed_domains: Many[Name] | None = None
    blocked_domains: Many[Name] = ()

    @model_validator(mode="after")
    def _lists_one_way(self) -> Self:
        if self.allowed_domains == ():
            raise ValueError("allowed_domains is empty. Leave it out to allow every domain")
        if self.allowed_domains and self.blocked_domains:
            raise ValueError("give allowed_domains or blocked_domains, not both")
        for domain in self.allowed_domains or self.blocked_domains:
            if "://" in domain:
                raise ValueError(f"write the domain {domain!r} without its scheme")
        return self

    @property
    def uses(self) -> int:
        return self.max_uses or 3


class WebSearch(_WebTool):
    name: Literal["web_search"] = "web_search"


class WebFetch(_WebTool):
    """Reads pages whose addresses are in the conversation."""

    name: Literal["web_fetch"] = "web_fetch"
    max_content_tokens: PositiveInt | None = None
    """Of one page. The provider does not hold a PDF to it."""


class CodeExecution(Definition):
    """Runs code in the provider's sandbox."""

    name: Literal["code_execution"] = "code_execution"


SERVER_TOOLS: dict[str, type[Definition]] = {
    "web_search": WebSearch,
    "web_fetch": WebFetch,
    "code_execution": CodeExecution,
}


def _named(tool: Any) -> Any:
    return {"name": tool} if isinstance(tool, str) else tool


ServerTool = Annotated[
    WebSearch | WebFetch | CodeExecution, Field(discriminator="name"), BeforeValidator(_named)
]
