"""The one rule that decides whether the layers' proposals are worth a rewrite of the cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs

from warmfront.shared.log import Edited
from warmfront.shared.models import MILLION, Model
from warmfront.shared.policies import ContextPolicy, Ttl
from warmfront.workers.context import overflow
from warmfront.workers.context.draft import Draft, LayerFunction, breaker_is_open
from warmfront.workers.context.entries import Entry, common_length, total_tokens
from warmfront.workers.context.layers.compaction import compact, to_summarise
from warmfront.workers.context.layers.evictor import evict_dead_content
from warmfront.workers.context.layers.history_window import trim_history
from warmfront.workers.context.layers.masker import mask_observations
from warmfront.workers.context.layers.objective import reinforce_objective
from warmfront.workers.context.layers.rehydration import rehydrate
from warmfront.workers.context.layers.tag_stripper import strip_reasoning_tags
from warmfront.workers.context.layers.thinking_cleaner import clean_thinking
from warmfront.workers.context.scene import Scene, protected_ids
from warmfront.workers.context.view import View

Reason = Literal["cold", "rent", "limit", "price_tier", "window", "overflow", "idle"]
COMPACTION = "compaction"
RECENT_TOKENS = 20_000
CHARS_PER_SUMMARY_WORD = 9
NEAR_TIER = 0.95
LEAST_GAIN = 0.1
"""A rewrite that a limit forces must free this share of the prompt, or it would only repeat."""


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
        return min(room, self.view.tokens // 2) if self.overflows else room

    @property
    def threshold(self) -> float:
        return min(self.room, self.window * self.policy.compaction.threshold_percent / 100)


@dataclass(frozen=True)
class Rewrite:
    """A priced proposal. One that needs a summary holds a blank of the expected size."""

    base: Draft
    leaving: Sequence[Entry]
    """What the summary must cover, as the model has seen it. Empty if none is needed."""
    draft: Draft
    tokens_after: int
    cache_usd: float
    summary_usd: float
    rent_usd: float
    reason: Reason = "rent"

    @property
    def usd(self) -> float:
        return self.cache_usd + self.summary_usd


class Engine:
    def __init__(self, situation: Situation) -> None:
        self._at = situation
        self._tokens = situation.view.tokens
        self.outcomes: dict[str, str | None] = {}
        """Each layer that ran, with its error if it failed."""

    @property
    def must_shrink(self) -> bool:
        return self._tokens > self._at.room

    def decide(self) -> Rewrite | None:
        at, tokens = self._at, self._tokens
        if not at.policy.editing:
            return None
        if pressure := self._pressure():
            return self._under_pressure(*pressure)
        if tokens < at.policy.min_tokens:
            return None
        rates = at.model.rates(tokens)
        if at.warm:
            due = [r for r in self._proposals() if r.rent_usd >= r.usd and r.tokens_after < tokens]
            # It will be read about as many times again as it has been so far.
            per_token = rates.cache_read * (at.view.turn - at.view.rewritten_at_turn) / MILLION
        else:
            per_token = rates.write(at.ttl) / MILLION
            due = [r for r in self._proposals() if (tokens - r.tokens_after) * per_token > r.usd]
        best = min(due, key=lambda r: r.usd + r.tokens_after * per_token, default=None)
        return best and replace(best, reason="rent" if at.warm else "cold")

    def smallest(self) -> Rewrite | None:
        """What a free rewrite would leave."""
        if not self._at.policy.editing or self._tokens < self._at.policy.min_tokens:
            return None
        return min(self._proposals(), key=lambda rewrite: rewrite.tokens_after, default=None)

    def events(self, rewrite: Rewrite, summary: str | None, summary_usd: float) -> list[Edited]:
        """The rewrite as log events, which share its price by what each frees."""
        draft = self._finish(rewrite.base, rewrite.leaving, summary)
        freed = sum(max(0, step.freed_tokens) for step in draft.steps) or 1
        return [
            structs.replace(
                step,
                reason=rewrite.reason,
                usd=rewrite.cache_usd * max(0, step.freed_tokens) / freed
                + (summary_usd if step.layer == COMPACTION else 0),
            )
            for step in draft.steps
        ]

    def _pressure(self) -> tuple[Reason, float] | None:
        at, tokens = self._at, self._tokens
        if tokens >= at.threshold:
            return "overflow" if at.overflows else "window", at.threshold
        if at.policy.max_tokens and tokens > at.policy.max_tokens:
            return "limit", at.policy.max_tokens
        tiers = [prices.above_tokens * NEAR_TIER for prices in at.model.prices[1:]]
        return ("price_tier", tiers[0]) if tiers and tokens > tiers[0] else None

    def _under_pressure(self, reason: Reason, limit: float) -> Rewrite | None:
        at, settings = self._at, self._at.policy.compaction
        by_window = reason in ("window", "overflow")
        keep_tokens = settings.keep_recent_tokens
        if keep_tokens is None:
            keep_tokens = min(RECENT_TOKENS, at.window // 10) if by_window else 0
        keep_results, keep_messages = at.policy.keep_results, settings.keep_recent_messages
        while True:
            proposals = self._proposals(keep_results, keep_messages, keep_tokens)
            # Without a summary if that leaves room to grow; otherwise the smaller.
            roomy = (r for r in proposals if not r.leaving and r.tokens_after < limit * 0.6)
            smallest = min(proposals, key=lambda r: r.tokens_after, default=None)
            best = next(roomy, smallest)
            after = best.tokens_after if best else self._tokens
            if not self.must_shrink or after <= at.room * 0.9:
                gains = self.must_shrink or after <= self._tokens * (1 - LEAST_GAIN)
                return replace(best, reason=reason) if best and gains else None
            if (keep_results, keep_messages, keep_tokens) == (0, 1, 0):
                break
            keep_results, keep_tokens = keep_results // 2, keep_tokens // 8
            keep_messages = max(1, keep_messages // 2)
        base, leaving = (best.base, best.leaving) if best else (self._start(0), ())
        excess = round((after - at.room * 0.9) / at.view.scale)
        cuts = overflow.cut_to_previews(base.scene, excess, leaving)
        last_resort = self._priced(base.with_edits("overflow", cuts), leaving)
        return replace(last_resort, reason=reason) if last_resort.draft.steps else None

    def _start(self, keep_results: int) -> Draft:
        view = self._at.view
        scene = Scene(view.entries, protected_ids(view, keep_results), self._at.policy, view)
        return Draft(scene, self._at.now, outcomes=self.outcomes)

    def _proposals(
        self,
        keep_results: int | None = None,
        keep_messages: int | None = None,
        keep_tokens: int | None = None,
    ) -> list[Rewrite]:
        at, settings = self._at, self._at.policy.compaction
        start = self._start(at.policy.keep_results if keep_results is None else keep_results)
        trimmed = (
            start.then("thinking_cleaner", clean_thinking)
            .then("tag_stripper", strip_reasoning_tags)
            .then("evictor", evict_dead_content)
            .then("masker", mask_observations)
        )
        for name, function in at.own_layers.items():
            trimmed = trimmed.then(name, function, checked=True)
        proposals = [self._priced(trimmed.then("history_window", trim_history), ())]

        can_summarise = settings.enabled and not breaker_is_open(at.view, COMPACTION, at.now)
        if can_summarise or self.must_shrink:
            tokens = (settings.keep_recent_tokens or 0) if keep_tokens is None else keep_tokens
            messages = keep_messages or settings.keep_recent_messages
            leaving = to_summarise(start.scene, messages, round(tokens / at.view.scale))
            if any(entry.kind in ("user", "reply") for entry in leaving):
                proposals.append(self._priced(trimmed, leaving))
        return [proposal for proposal in proposals if proposal.draft.steps]

    def _finish(self, draft: Draft, leaving: Sequence[Entry], summary: str | None) -> Draft:
        if leaving:
            draft = draft.with_edits(COMPACTION, compact(draft.scene, leaving, summary))
            if not self.must_shrink or total_tokens(draft.scene.entries) < self._at.room / 2:
                draft = draft.then("rehydration", rehydrate)
            draft = draft.then("objective", reinforce_objective)
        return draft.unbound() if self._at.model.binds_thinking and draft.steps else draft

    def _priced(self, base: Draft, leaving: Sequence[Entry]) -> Rewrite:
        at, view = self._at, self._at.view
        blank = "." * (at.policy.compaction.summary_words * CHARS_PER_SUMMARY_WORD)
        draft = self._finish(base, leaving, blank)
        entries = draft.scene.entries
        after = round((view.fixed_tokens + total_tokens(entries)) * view.scale)
        rates = at.model.rates(after)
        unchanged = common_length(view.entries, entries)
        # What has not been sent yet is written either way.
        again = total_tokens(entries[unchanged:]) - total_tokens(view.entries[view.intact :])
        premium = (rates.write(at.ttl) - rates.cache_read) / MILLION
        cache_usd = max(0, again) * view.scale * premium if at.warm else 0.0
        summary_usd = at.summary_usd(round(total_tokens(leaving) * view.scale)) if leaving else 0.0
        rent_usd = _removable_reads(view, draft.scene) * view.scale * rates.cache_read / MILLION
        return Rewrite(base, leaving, draft, after, cache_usd, summary_usd, rent_usd)


def _removable_reads(view: View, after: Scene) -> float:
    """The tokens read since the last rewrite that this one would have spared.

    An entry became removable when it left the protected tail, which is taken to have spanned
    as many calls then as it does now.
    """
    kept = {entry.id: entry.tokens for entry in after.entries}
    freed = [(entry.turn, entry.tokens - kept.pop(entry.id, 0)) for entry in view.entries]
    tail = [e.turn for e in view.entries if e.call and e.id in after.protected]
    lag = min(view.turn - min(tail, default=view.turn), after.policy.keep_results)
    since = view.turn - view.rewritten_at_turn
    reads = sum(tokens * min(since, max(0, view.turn - turn - lag)) for turn, tokens in freed)
    return reads - sum(kept.values()) * since
