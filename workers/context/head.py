"""The tools and system text that a prompt begins with, as a worker holds them."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

import msgspec

from warmfront.shared.records.messages import (
    Prefix,
    ToolDef,
)
from warmfront.shared.text import estimate_tokens
from warmfront.workers.context.ceilings import (
    PROVIDER_PROMPT_TOKENS,
    text_ceiling,
)
from warmfront.workers.context.omissions import withheld_tokens


class Head:
    """A prefix, with what is derived from it. Sessions that share it share this object."""

    def __init__(self, ref: str, prefix: Prefix) -> None:
        self.ref = ref
        self.prefix = prefix
        self.tools: dict[str, ToolDef] = {tool.name: tool for tool in prefix.tools}
        self.rendered: dict[str, object] = {}
        """Each provider's form of it."""

    @cached_property
    def _texts(self) -> list[str]:
        return [
            *(tool.text for tool in self.prefix.tools if not tool.deferred),
            *self.prefix.system,
        ]

    @cached_property
    def tokens(self) -> int:
        return sum(map(estimate_tokens, self._texts))

    @cached_property
    def ceiling(self) -> int:
        return PROVIDER_PROMPT_TOKENS + sum(map(text_ceiling, self._texts))

    @cached_property
    def counted(self) -> dict[Hashable, int]:
        """The provider's count of a whole prompt that began with it, which is a tighter ceiling."""
        return {}

    @cached_property
    def withheld(self) -> int:
        return withheld_tokens(self.prefix)

    @cached_property
    def defers(self) -> bool:
        return any(tool.deferred for tool in self.prefix.tools)


NO_HEAD = Head("", Prefix())


def decode_head(ref: str, data: bytes) -> Head:
    return Head(ref, msgspec.msgpack.decode(data, type=Prefix))
