"""The one rule that decides whether the layers' proposals are worth a rewrite of the cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from msgspec import structs

from warmfront.shared.catalogue.models import MILLION
from warmfront.shared.records.session_log import Edited
from warmfront.shared.text import CHARS_PER_TOKEN
from warmfront.workers.context import overflow, summaries
from warmfront.workers.context.documents import documents_in_use
from warmfront.workers.context.draft import Draft, breaker_is_open
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.layers.compaction import compact, to_summarise
from warmfront.workers.context.layers.evictor import evict_dead_content
from warmfront.workers.context.layers.history_window import trim_history
from warmfront.workers.context.layers.masker import mask_observations
from warmfront.workers.context.layers.objective import reinforce_objective
from warmfront.workers.context.layers.rehydration import rehydrate
from warmfront.workers.context.layers.shrinker import shrink_large_results
from warmfront.workers.context.layers.tag_stripper import strip_reasoning_tags
from warmfront.workers.context.layers.thinking_cleaner import clean_thinking
from warmfront.workers.context.microcompaction import restore_repeats
from warmfront.workers.context.pricing import Reason, Rewrite, Situation, price
from warmfront.workers.context.scene import Scene, protected_ids
from warmfront.workers.context.server_results import shrink_server_results
from warmfront.workers.context.view import COMPACTION

RECENT_TOKENS = 20_000
OVERDUE = 3
"""Once the rent is this many times the price, a rewrite waits for nothing."""
NEAR_TIER = 0.95
ROOMY = 0.6
"""A prompt at this share of its limit has room to grow."""
FITS = 0.9
"""A rewrite that a limit forces must leave at most this share, or it would only repeat."""


class _Keep(NamedTuple):
    results: int
    messages: int
    tokens: int
    documents: bool = True

    @property
    def less(self) -> _Keep:
        """Documents in use are the last to go."""
        less = _Keep(self.results // 2, max(1, self.messages // 2), self.tokens // 8)
        return less if less != self and self.documents else less._replace(documents=False)


class Engine:
    def __init__(self, situation: Situation) -> None:
        self._at = situation
        self._tokens = situation.view.tokens
        self._is_short = situation.view.editable_tokens < situation.policy.min_tokens
        policy, settings = situation.policy, situation.policy.compaction
        recent_tokens = settings.keep_recent_tokens or 0
        self._keep = _Keep(policy.keep_results, settings.keep_recent_messages, recent_tokens)
        self.outcomes: dict[str, str | None] = {}
        """Each layer that ran, with its error if it failed."""

    @property
    def must_shrink(self) -> bool:
        return self._tokens > self._at.room

    def decide(self) -> Rewrite | None:
        if not self._at.policy.editing:
            return None
        return self._forced() or self._bought()

    def smallest(self) -> Rewrite | None:
        """What a free rewrite would leave."""
        if not self._at.policy.editing or self._is_short:
            return None
        return min(self._proposals(self._keep), key=_size, default=None)

    def events(self, rewrite: Rewrite, summary: str | None, summary_usd: float) -> list[Edited]:
        """The rewrite as log events, which share its price by what each frees."""
        draft = rewrite.draft
        if rewrite.leaving:
            draft = self._compacted(draft, rewrite.leaving, summary)
        steps = self._valid(draft).steps
        freed = sum(max(0, step.freed_tokens) for step in steps) or 1
        return [
            structs.replace(
                step,
                reason=rewrite.reason,
                usd=rewrite.cache_usd * max(0, step.freed_tokens) / freed
                + (summary_usd if step.layer == COMPACTION else 0),
            )
            for step in steps
        ]

    def _bought(self) -> Rewrite | None:
        at, tokens = self._at, self._tokens
        if self._is_short or not at.model.rates(tokens).input:  # A free model has no rent to save.
            return None
        smaller = [r for r in self._proposals(self._keep) if r.tokens_after < tokens]
        if at.warm:
            # What stays will be read about as many times again as it has been so far.
            per_token = at.read_usd(tokens) * (at.view.turn - at.view.rewritten_at_turn)
            due = [
                rewrite
                for rewrite in smaller
                if rewrite.rent_usd >= rewrite.usd
                and (rewrite.rent_usd > OVERDUE * rewrite.usd or not self._pays_to_wait(rewrite))
            ]
        else:
            per_token = at.model.rates(tokens).write(at.ttl) / MILLION
            due = [r for r in smaller if (tokens - r.tokens_after) * per_token > r.usd]
        best = min(due, key=lambda r: r.usd + r.tokens_after * per_token, default=None)
        return replace(best, reason="rent" if at.warm else "cold") if best else None

    def _pays_to_wait(self, rewrite: Rewrite) -> bool:
        """For large rounds that are about to stop being recent, and would be kept a whole cycle."""
        at, view = self._at, self._at.view
        read = at.read_usd(self._tokens)
        write = at.model.rates(self._tokens).write(at.ttl) / MILLION
        keeping_usd = (write + read * (view.turn - view.rewritten_at_turn)) * view.scale
        waiting_usd = read * (self._tokens - rewrite.tokens_after)
        rounds: Counter[int] = Counter()
        for entry in view.entries:
            rounds[entry.turn] += entry.tokens * (entry.kind in ("reply", "result"))
        # A reply with no tool call is short, and would make every round look large.
        with_calls = {entry.turn for entry in view.entries if entry.call}
        usual = rounds.total() / max(1, len(with_calls))
        protected = rewrite.draft.scene.protected
        recent = dict.fromkeys(e.turn for e in view.entries if e.call and e.id in protected)
        spared = accumulate(rounds[turn] - usual for turn in recent)
        return any(n * keeping_usd > calls * waiting_usd for calls, n in enumerate(spared, 1))

    def _forced(self) -> Rewrite | None:
        at, tokens, keep = self._at, self._tokens, self._keep
        tier = next((prices.above_tokens * NEAR_TIER for prices in at.model.prices[1:]), None)
        reason: Reason
        if tokens >= at.threshold:
            reason, limit = "overflow" if at.overflows else "window", at.threshold
            if at.policy.compaction.keep_recent_tokens is None:
                keep = keep._replace(tokens=min(RECENT_TOKENS, at.window // 10))
        elif at.policy.max_tokens and tokens > at.policy.max_tokens:
            reason, limit = "limit", at.policy.max_tokens
        elif tier and tokens > tier:
            reason, limit = "price_tier", tier
        else:
            return None
        best = self._to_fit(limit, keep) if self.must_shrink else self._best_under(limit, keep)
        goal = FITS * (limit if reason == "price_tier" else tokens)
        worthwhile = best and (self.must_shrink or best.tokens_after <= goal)
        return replace(best, reason=reason) if best and worthwhile else None

    def _best_under(self, limit: float, keep: _Keep) -> Rewrite | None:
        """Without a summary if that leaves room to grow; otherwise the smaller."""
        proposals = self._proposals(keep)
        roomy = (r for r in proposals if not r.leaving and r.tokens_after < limit * ROOMY)
        return next(roomy, None) or min(proposals, key=_size, default=None)

    def _to_fit(self, limit: float, keep: _Keep) -> Rewrite | None:
        """The window forbids keeping the recent past whole, so less and less of it is kept."""
        view = self._at.view
        fixed = min(view.tokens_with(()), self._at.room)
        goal = fixed + (self._at.room - fixed) * FITS
        while True:
            best = self._best_under(limit, keep)
            excess = (best.tokens_after if best else self._tokens) - goal
            if excess <= 0:
                return best
            if keep == keep.less:
                break
            keep = keep.less
        draft, leaving = (best.draft, best.leaving) if best else (self._start(keep), ())
        cuts = overflow.cut_to_previews(
            draft.scene, round(excess / view.scale), leaving, was_refused=self._at.overflows > 0
        )
        draft = draft.with_edits("overflow", cuts)
        return self._priced(draft, leaving) if draft.steps or leaving else None

    def _start(self, keep: _Keep) -> Draft:
        view = self._at.view
        documents = documents_in_use(view) if keep.documents else ()
        protected = protected_ids(view, keep.results).union(documents)
        scene = Scene(view.entries, protected, self._at.policy, view)
        return Draft(scene, self._at.now, outcomes=self.outcomes)

    def _proposals(self, keep: _Keep) -> list[Rewrite]:
        """At most two: what the layers can do without a summary, and with one."""
        at, start = self._at, self._start(keep)
        trimmed = self._tidied(start).then("history_window", trim_history)
        proposals = [self._priced(trimmed, ())] if trimmed.steps else []

        paused = breaker_is_open(at.view, COMPACTION, at.now)
        if self.must_shrink or (at.policy.compaction.enabled and not paused):
            leaving = to_summarise(start.scene, keep.messages, round(keep.tokens / at.view.scale))
            if any(entry.kind in ("user", "reply") for entry in leaving):
                proposals.append(self._priced(start, leaving))
        return proposals

    def _tidied(self, draft: Draft) -> Draft:
        draft = (
            draft.then("thinking_cleaner", clean_thinking)
            .then("tag_stripper", strip_reasoning_tags)
            .then("evictor", evict_dead_content)
            .then("shrinker", shrink_large_results)
            .then("server_results", shrink_server_results)
            .then("masker", mask_observations)
        )
        for name, function in self._at.own_layers.items():
            draft = draft.then(name, function, checked=True)
        return draft

    def _compacted(
        self, draft: Draft, leaving: Sequence[Entry], summary: str | None, *, estimate: bool = False
    ) -> Draft:
        """What stays is tidied too, since it is written again anyway."""
        at = self._at
        draft = self._tidied(draft.with_edits(COMPACTION, compact(draft.scene, leaving, summary)))
        limit = min(at.threshold, at.policy.max_tokens or at.threshold, self._tokens)
        spare = max(0, limit - at.view.tokens_with(draft.scene.entries)) / at.view.scale
        chars = spare * CHARS_PER_TOKEN / 2
        draft = draft.then("rehydration", partial(rehydrate, chars=chars, estimate=estimate))
        return draft.then("objective", reinforce_objective)

    def _priced(self, draft: Draft, leaving: Sequence[Entry]) -> Rewrite:
        expected = draft
        if leaving:
            blank = "." * summaries.expected_output(self._at.policy.compaction) * CHARS_PER_TOKEN
            expected = self._compacted(draft, leaving, blank, estimate=True)
        return price(self._at, draft, leaving, self._valid(expected).scene)

    def _valid(self, draft: Draft) -> Draft:
        draft = draft.with_edits("repeats", restore_repeats(draft.scene))
        return draft.unbound() if self._at.model.binds_thinking else draft


def _size(rewrite: Rewrite) -> int:
    return rewrite.tokens_after
