"""What a rewrite would cost, and what has been paid so far for not making it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from warmfront.shared.catalogue.models import IMPLICIT_HIT_RATE, MILLION, Model
from warmfront.shared.definitions.policies import ContextPolicy, Ttl
from warmfront.workers.context.draft import Draft, LayerFunction
from warmfront.workers.context.entries import Entry, common_length, total_tokens
from warmfront.workers.context.scene import Scene
from warmfront.workers.context.view import View

Reason = Literal["cold", "rent", "limit", "price_tier", "window", "overflow", "idle"]


@dataclass(frozen=True)
class Situation:
    view: View
    policy: ContextPolicy
    model: Model
    now: float
    warm: bool
    ttl: Ttl
    output_tokens: int
    summary_usd: Callable[[int], float]
    """The price of a summary of so many tokens."""
    own_layers: Mapping[str, LayerFunction] = field(default_factory=dict)
    overflows: int = 0
    """How many times in a row the provider has found the prompt too long."""

    @property
    def window(self) -> int:
        return self.policy.compaction.context_tokens or self.model.window

    @property
    def room(self) -> int:
        """The largest prompt that leaves space for a reply."""
        room = self.window - min(self.output_tokens, self.window // 4)
        if self.overflows:  # The history halves, since the prefix cannot.
            return min(room, (self.view.tokens_with(()) + self.view.tokens) // 2)
        return room

    @property
    def threshold(self) -> float:
        return min(self.room, self.window * self.policy.compaction.threshold_percent / 100)

    def read_usd(self, prompt_tokens: int) -> float:
        """What a token that was sent before is expected to cost again."""
        rates = self.model.rates(prompt_tokens)
        hits = 1.0 if self.model.markers else IMPLICIT_HIT_RATE
        return (hits * rates.cache_read + (1 - hits) * rates.input) / MILLION


@dataclass(frozen=True)
class Rewrite:
    """A priced proposal."""

    draft: Draft
    """Its edits. With a summary, only those that come before it."""
    leaving: Sequence[Entry]
    """What a summary must cover, as the model has seen it. Empty if none is needed."""
    tokens_after: int
    cache_usd: float
    summary_usd: float
    rent_usd: float
    reason: Reason = "rent"

    @property
    def usd(self) -> float:
        return self.cache_usd + self.summary_usd


def price(at: Situation, draft: Draft, leaving: Sequence[Entry], expected: Scene) -> Rewrite:
    """`expected` is the prompt after the rewrite, with a blank in place of any summary."""
    view, entries = at.view, expected.entries
    after = view.tokens_with(entries)
    read = at.read_usd(after)
    unchanged = common_length(view.entries, entries)
    # What has not been sent yet is written either way.
    again = total_tokens(entries[unchanged:]) - total_tokens(view.entries[view.intact :])
    premium = at.model.rates(after).write(at.ttl) / MILLION - read
    return Rewrite(
        draft,
        leaving,
        after,
        cache_usd=max(0, again) * view.scale * premium if at.warm else 0.0,
        summary_usd=at.summary_usd(round(total_tokens(leaving) * view.scale)) if leaving else 0.0,
        rent_usd=_removable_reads(view, expected) * view.scale * read,
    )


def _removable_reads(view: View, after: Scene) -> float:
    """The tokens read since the last rewrite that this one would have spared.

    An entry became removable when it left the protected tail, which is taken to have spanned
    as many calls then as it does now.
    """
    kept = {entry.id: entry.tokens for entry in after.entries}
    freed = [(e.turn, tokens) for e in view.entries if (tokens := e.tokens - kept.pop(e.id, 0))]
    tail = (e.turn for e in view.entries if e.call and e.id in after.protected)
    edge = max(next(tail, view.turn), view.turn - after.policy.keep_results)
    since = view.turn - view.rewritten_at_turn
    reads = sum(tokens * min(since, edge - turn) for turn, tokens in freed if turn < edge)
    return reads - sum(kept.values()) * since
