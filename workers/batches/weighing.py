"""Gathers what the choice of a tier needs for one call, and makes it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from warmfront.shared.catalogue.models import Model
from warmfront.shared.records.batches import Attempts, Due, Schedule
from warmfront.shared.text import digest
from warmfront.shared.tiers import timing
from warmfront.shared.tiers.choice import Choice, Reason, choose
from warmfront.shared.tiers.prices import (
    ASSUMED_OUTPUT_TOKENS,
    CAUTIOUS_OUTPUT_TOKENS,
    Quote,
    TierName,
    Work,
    batch_hit_rate,
    quote,
)
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.cache.policy.prefixes import shared_prefixes
from warmfront.workers.context.entries import block_tokens, total_tokens
from warmfront.workers.context.view import View


@dataclass(frozen=True)
class Options:
    """The tiers that one call could go through."""

    model: Model
    work: Work
    quote: Quote
    slack: timing.Slack
    runs_left: int
    hit_rate: float
    is_refused: bool
    """Whether the provider has lately refused a batch."""

    def best(self, barred: Mapping[TierName, Reason]) -> Choice:
        refused: dict[TierName, Reason] = {"batch": "unavailable"} if self.is_refused else {}
        return choose(self.model, self.quote, self.slack, {**barred, **refused})


def weigh(meter: Meter, due: Due, attempts: Attempts, *, warm: bool) -> Options:
    session, store = meter.session, meter.store
    run, agent, model, view = session.run, session.agent, session.model, session.view
    now, steps = store.clock(), view.progress.steps if view.progress else 0
    endpoint = meter.providers[model.provider].endpoint(model)
    prefixes = shared_prefixes(view, agent, model)[-1:]
    learned = store.tier_stats.learned(run.agent_name, model.name, endpoint)
    company = store.tier_stats.company(
        run, digest(endpoint, *prefixes), is_first=not steps, is_new=not attempts.at
    )
    shared, history, fresh = _sizes(view)
    work = Work(
        shared,
        fresh,
        min(learned.output_tokens or CAUTIOUS_OUTPUT_TOKENS, session.max_tokens),
        history,
        readers=max(company.runs_left, company.recent, *run.ask.readers[-1:]),
        # A run is as likely to be in its first half as in its second.
        rounds=max(1, steps),
        shared_is_warm=warm or bool(prefixes and store.prefix_cache.warm_ttls(prefixes, now)[0]),
        history_is_warm=warm,
    )
    own = timing.rounds_of(agent)
    schedule = run.schedule or Schedule(rounds=own + timing.TOOL_ROUNDS * bool(run.parent))
    rounds = max(schedule.rounds, math.ceil(learned.rounds)) if own > 1 else schedule.rounds
    longest = min(learned.output_tokens or ASSUMED_OUTPUT_TOKENS, session.max_tokens)
    limits = learned.limits, meter.settings.rate_limits
    speed = timing.speed(model, replace(work, output=longest), learned.call_seconds, *limits)
    slack = speed.slack(due, now, company.runs_left, max(rounds - steps, work.rounds), schedule)
    hit_rate = batch_hit_rate(learned.hits, learned.lookups)
    prices, is_refused = quote(model, agent.cache, work, hit_rate), now < learned.refused_until
    return Options(model, work, prices, slack, company.runs_left, hit_rate, is_refused)


def _sizes(view: View) -> tuple[float, float, float]:
    """What other sessions share of the prompt, what this one has sent besides, and what is new."""
    first = view.entries[0]
    shared = view.head.tokens
    if first.cuts:
        shared = view.fixed_tokens + sum(map(block_tokens, first.blocks[: max(first.cuts)]))
    sent = view.fixed_tokens + total_tokens(view.entries[: view.intact]) if view.intact else 0
    history = max(0, sent - shared) * view.scale
    return shared * view.scale, history, max(0, view.tokens - shared * view.scale - history)
