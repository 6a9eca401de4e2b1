"""Puts one call into a batch: reserved, logged, queued and parked, in one write."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from msgspec import structs

from warmfront.shared.records.batches import Attempts, BatchCall, BatchSpec
from warmfront.shared.records.session_log import Submitted
from warmfront.shared.store.batches import Gathering
from warmfront.shared.store.budgets import Obstacle, Reservation
from warmfront.shared.store.runs import Lease
from warmfront.shared.tiers.prices import cacheable
from warmfront.workers.agent.cancellation import LeaseLost
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.batches.intervals import Intervals
from warmfront.workers.batches.weighing import Options
from warmfront.workers.cache.policy.breakpoints import Lifetimes, Markers, place_markers
from warmfront.workers.providers.base import Request

OWN_BATCH_RUNS = 100
"""A step with so many shares no batch, since another job's cancelling would set it back."""
MOST_REQUESTS = 10_000
"""A batch's calls are in one worker's memory while it is collected."""


class Outgoing(NamedTuple):
    """A step's call, as it would go live."""

    request: Request
    ceiling: int
    warm: bool
    metrics: dict[str, float]


@dataclass(frozen=True)
class Joining:
    meter: Meter
    lease: Lease
    options: Options
    attempts: Attempts

    def submit(self, call: Outgoing) -> Literal["held", "budget", "request"] | None:
        """Returns what keeps the call out: others' reservations, spending, or its own size."""
        meter, request, gathering = self.meter, self._batched(call.request), self._gathering()
        api = meter.providers[request.model.provider].batches
        ceiling = call.ceiling + request.overhead
        if is_counted := ceiling >= request.model.window:
            ceiling = meter.counted_ceiling(request, ceiling) or ceiling
        while True:
            wanted = meter.worst_case(request, "step", ceiling)
            if len(line := api.line(wanted.id, request)) >= gathering.max_bytes:
                return "request"
            obstacle = self._join(wanted, line, gathering, call.metrics)
            if obstacle is None:
                return None
            if obstacle.kind == "lost":
                raise LeaseLost
            if obstacle.kind == "held":
                return "held"
            tighter = None if is_counted else meter.counted_ceiling(request, ceiling)
            if tighter is None:
                return "budget"  # A live call then fails or waits for the window, and says why.
            ceiling, is_counted = tighter, True

    def _batched(self, request: Request) -> Request:
        """Only what other sessions share is marked: nothing would read the rest in time."""
        model, view = request.model.at("batch"), self.meter.session.view
        markers, ttl = Markers(), self.options.quote.batch_ttl
        if ttl and model.markers:
            markers = place_markers(view, view.entries, model, Lifetimes(ttl, ttl), mark_tail=False)
        return replace(
            request, model=model, markers=markers, previous_message_id=None, tier="batch"
        )

    def _gathering(self) -> Gathering:
        """Calls that are due at much the same time share a batch."""
        model, options = self.options.model, self.options
        provider = self.meter.providers[model.provider]
        spec = BatchSpec(model.provider, provider.account, model.name, provider.endpoint(model))
        owner = self.lease.run.job if options.runs_left >= OWN_BATCH_RUNS else ""
        group = f"{spec.endpoint}:{model.name}:{round(math.log2(options.slack.batch + 1))}:{owner}"
        most = min(provider.batches.max_requests, MOST_REQUESTS), provider.batches.max_bytes
        intervals = Intervals.of(self.meter.settings)
        return Gathering(spec, group, *most, intervals.quiet, intervals.gathering)

    def _join(
        self, wanted: Reservation, line: bytes, gathering: Gathering, metrics: dict[str, float]
    ) -> Obstacle | None:
        store, session, lease, options = (
            self.meter.store,
            self.meter.session,
            self.lease,
            self.options,
        )
        model, run, now = options.model, session.run, store.clock()
        # The live route's troubles do not hold a batch back.
        wanted = replace(wanted, endpoint="")
        shared = cacheable(model, session.agent.cache, options.work.shared)
        sought = round(shared) if options.quote.batch_ttl else 0
        logged = [Submitted(wanted.id, now, model.name)]
        self.meter.control.check()
        joining = store.batches.join(
            lease,
            gathering,
            BatchCall(run.id, run.job, run.step, wanted.tokens, wanted.usd, sought, metrics),
            line,
            live_at=now + options.slack.batch,
            attempts=structs.replace(
                self.attempts, at=now, model=model.name, provider=model.provider
            ),
            reserve=store.budgets.reserving(wanted, lease.token),
            append=store.sessions.append(
                run.session, session.view.length, logged, (), run.job, lease
            ),
        )
        return store.budgets.obstacle_in(store.commit(joining)[0], wanted)
