"""Carries out the context engine's decision: gets the summary, commits the edits, reports."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warmfront.shared.catalogue import Catalogue
from warmfront.shared.definitions.policies import Ttl
from warmfront.shared.errors import Failure
from warmfront.shared.records.events import Event
from warmfront.shared.records.session_log import DropThinking, Edited, LayerTried
from warmfront.shared.redaction import Redactor
from warmfront.workers.agent.cancellation import Halt
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.compaction.summariser import Summariser
from warmfront.workers.context.draft import FAILURES_TO_OPEN, breaker_is_open
from warmfront.workers.context.engine import Engine
from warmfront.workers.context.pricing import Rewrite, Situation
from warmfront.workers.context.view import COMPACTION, SOON_TURNS

FUTILE_SUMMARIES = 3

logger = logging.getLogger("warmfront")


@dataclass(frozen=True)
class Compactor:
    """Sets up the rewrites of one session's prompt."""

    session: OpenSession
    meter: Meter
    catalogue: Catalogue
    layers: Mapping[str, Callable[..., Any]]
    redactor: Redactor

    def summariser(self, *, warm: bool) -> Summariser:
        return Summariser(self.session, self.meter, self.catalogue, warm=warm)

    def rewriter(self, now: float, *, warm: bool, ttl: Ttl, overflows: int = 0) -> Rewriter:
        session, summariser = self.session, self.summariser(warm=warm and not overflows)
        situation = Situation(
            view=session.view,
            policy=session.agent.context,
            model=session.model,
            now=now,
            warm=warm,
            ttl=ttl,
            output_tokens=session.max_tokens,
            summary_usd=summariser.usd,
            own_layers=self.layers,
            overflows=overflows,
        )
        return Rewriter(session, situation, summariser, self.redactor)


class Rewriter:
    def __init__(
        self, session: OpenSession, situation: Situation, summariser: Summariser, redactor: Redactor
    ) -> None:
        self._session, self._situation = session, situation
        self._summariser, self._redactor = summariser, redactor
        self.engine = Engine(self._situation)
        self.edits: Sequence[Edited] = ()
        self._seconds = 0.0

    def rewrite_if_due(self) -> None:
        started = time.perf_counter()
        rewrite = self.engine.decide()
        self._seconds = time.perf_counter() - started
        if rewrite and rewrite.leaving and self._is_thrashing:
            if self.engine.must_shrink:
                raise Halt(self._no_room())
            rewrite = None
        self.carry_out(rewrite)

    @property
    def _is_thrashing(self) -> bool:
        view = self._situation.view
        is_soon = view.turn - view.summarised_at_turn <= SOON_TURNS
        return is_soon and bool(
            view.progress and view.progress.futile_summaries >= FUTILE_SUMMARIES
        )

    def _no_room(self) -> Failure:
        at = self._situation
        fixed = at.view.tokens_with(at.view.entries[:1])
        return Failure(
            "context",
            f"The instructions, tools and first message take {fixed:,} of the {at.room:,} tokens "
            f"that a prompt may have, and {FUTILE_SUMMARIES} summaries in a row freed little. "
            "Shorten them, lower max_tokens, or use a larger window.",
        )

    def carry_out(self, rewrite: Rewrite | None) -> None:
        session, now = self._session, self._situation.now
        outcomes: dict[str, str | None] = {}
        if rewrite and not rewrite.leaving:
            self.edits = self.engine.events(rewrite, None, 0.0)
        elif rewrite:
            usd, paused = 0.0, breaker_is_open(session.view, COMPACTION, now)
            is_needed = self.engine.must_shrink and session.journal.lease is not None
            if session.agent.context.compaction.enabled and (is_needed or not paused):
                text, usd, error = self._summariser.summarise(rewrite.leaving, is_needed=is_needed)
                edits = self.engine.events(rewrite, text, usd) if text else []
                if sum(step.freed_tokens for step in edits) > 0:
                    self.edits, outcomes[COMPACTION] = edits, None
                else:
                    outcomes[COMPACTION] = error or "The summary was no shorter than its text."
            if not self.edits and self.engine.must_shrink:
                self.edits = self.engine.events(rewrite, None, usd)
        tried, reports = self._breaker_changes({**self.engine.outcomes, **outcomes})
        if self.edits or tried:
            session.journal.commit(
                [*self.edits, *tried], [*edit_reports(session, self.edits), *reports]
            )

    def metrics(self) -> dict[str, float]:
        view = self._session.view
        freed: Counter[str] = Counter()
        for step in self.edits:
            freed[step.layer] += step.freed_tokens
        drops = (edit for step in self.edits for edit in step.edits)
        tokens = view.tokens
        return {
            "tokens_loaded": tokens,
            "tokens_evicted": freed["evictor"],
            "tokens_masked": freed["masker"] + freed["shrinker"],
            "tokens_compacted": freed[COMPACTION] + freed["history_window"],
            "thinking_blocks_removed": sum(
                len(e.ids) for e in drops if isinstance(e, DropThinking)
            ),
            "budget_utilization": round(tokens / self._situation.window, 4),
            "cache_fence_index": view.intact - 1 if self._situation.warm else -1,
            "session_depth": len(view.entries),
            "session_tool_results": sum(entry.call is not None for entry in view.entries),
            "duration_ms": round(self._seconds * 1000, 3),
        }

    def _breaker_changes(
        self, outcomes: Mapping[str, str | None]
    ) -> tuple[list[LayerTried], list[Event]]:
        session, event = self._session, self._session.journal.event
        tried, reports = [], []
        for layer, said in outcomes.items():
            error = said and self._redactor.error(said)
            breaker = session.view.breakers.get(layer)
            failures = breaker.failures if breaker else 0
            if error or failures:
                tried.append(LayerTried(layer, self._situation.now, error))
            if error:
                reports.append(event("session.error", layer=layer, error=error))
            if error and failures + 1 == FAILURES_TO_OPEN:
                logger.warning(
                    "Context layer %s keeps failing and is paused: %s", layer, session.run.label
                )
                reports.append(event("context.breaker", layer=layer, state="open"))
            elif not error and failures >= FAILURES_TO_OPEN:
                reports.append(event("context.breaker", layer=layer, state="closed"))
        return tried, reports


def edit_reports(session: OpenSession, edits: Sequence[Edited]) -> list[Event]:
    return [
        session.journal.event(
            "context.compacted" if step.layer == COMPACTION else "context.edited",
            layer=step.layer,
            reason=step.reason,
            freed_tokens=step.freed_tokens,
            usd=step.usd,
        )
        for step in edits
    ]


def commit_repairs(session: OpenSession, edits: list[Edited]) -> bool:
    if edits:
        session.journal.commit(edits, edit_reports(session, edits))
    return bool(edits)
