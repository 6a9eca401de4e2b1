"""How much a prompt leaves out of what a plain loop would send. It is an estimate, in tokens."""

from __future__ import annotations

from typing import NamedTuple

from warmfront.shared.definitions.tools import DISCOVER
from warmfront.shared.records.messages import Prefix
from warmfront.shared.text import estimate_tokens
from warmfront.workers.context.entries import Entry

PADDING = "<padding>"


class Omitted(NamedTuple):
    history: int = 0
    tools: int = 0
    """Never positive: what discovery has added, to be set against `withheld_tokens`."""

    def after_result(self, result: Entry) -> Omitted:
        """A plain loop would not have had to read back or discover."""
        name = result.call and result.call.name
        if result.reads_back and name != DISCOVER:
            return Omitted(self.history - result.tokens, self.tools)
        if name == DISCOVER:
            return Omitted(self.history, self.tools - result.tokens)
        cut = estimate_tokens(result.whole) - estimate_tokens(result.text)
        return Omitted(self.history + cut, self.tools) if cut else self

    def after_edit(self, freed_tokens: int) -> Omitted:
        return Omitted(self.history + freed_tokens, self.tools)


def withheld_tokens(prefix: Prefix) -> int:
    """Of the definitions that are deferred or shortened, less what stands in their place."""
    deferred = sum(tool.tokens for tool in prefix.tools if tool.deferred)
    if deferred:
        search = sum(tool.tokens for tool in prefix.tools if tool.name == DISCOVER)
        unpadded = [text for text in prefix.system if not text.startswith(PADDING)]
        index = sum(map(estimate_tokens, unpadded[-1:]))
        deferred = max(0, deferred - search - index)
    return deferred + sum(estimate_tokens(tool.guide) for tool in prefix.tools)


def padding_tokens(prefix: Prefix) -> int:
    return sum(estimate_tokens(text) for text in prefix.system[-1:] if text.startswith(PADDING))
