"""Sends a step's call live, on flex or into a batch, and takes back what a batch gave it."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, cast

from msgspec import structs

from warmfront.shared.records.batches import Attempts, Due, Returned
from warmfront.shared.records.usage import Usage
from warmfront.shared.store.connection import Op
from warmfront.shared.store.runs import Lease
from warmfront.shared.tiers.choice import Choice, Reason
from warmfront.shared.tiers.prices import TierName
from warmfront.workers.agent.cancellation import Pause
from warmfront.workers.agent.metered_call import Answer, Meter
from warmfront.workers.batches.intervals import Intervals
from warmfront.workers.batches.joining import Joining, Outgoing
from warmfront.workers.batches.weighing import Options, weigh
from warmfront.workers.providers.base import FaultKind, ProviderFault, Request

T = TypeVar("T")
STRIKES = 3
"""After so many, a call leaves the tier alone."""
_STRIKES_FOR = {"": 0, "invalid": 2, "credentials": STRIKES, "quota": STRIKES}
_REPAIRABLE = ("too_long", "stale_thinking", "attachment")


class TierRouter:
    """For a run whose job has a due time."""

    def __init__(self, meter: Meter, lease: Lease, due: Due) -> None:
        self._meter, self._lease, self._due = meter, lease, due
        self._session, self._store = meter.session, meter.store
        self._intervals = Intervals.of(meter.settings)
        self._attempts = Attempts("")

    def returned(self) -> Answer | None:
        """The reply that a batch gave this step. It is settled already, and `taken` ends it."""
        view, batches = self._session.view, self._store.batches
        place = f"{view.progress.request_id if view.progress else 0}.{view.turn}"
        state = batches.call_state(self._lease.run.id)
        self._attempts = Attempts(place)
        if state.attempts is None or state.attempts.place != place:
            return None
        self._attempts = state.attempts
        if state.is_in_batch:
            if batches.await_call(self._lease):
                raise Pause("batch")
            return self.returned()
        if state.returned and state.returned.reply:
            return self._answer(state.returned.reply)
        if state.returned:
            self._prepare_retry(state.returned)
        return None

    def taken(self, saved: Usage) -> Op:
        """To commit with the reply. The tier's own saving was recorded with its cost."""
        saved = structs.replace(saved, usd_saved_tier=0)
        return self._store.batches.note_attempts(self._lease, None, saved)

    def route(self, call: Outgoing, send: Callable[[Request], T]) -> T:
        """Raises `Pause` once the call is in a batch, or has to wait for a tier."""
        request, attempts = call.request, self._attempts
        options = weigh(self._meter, self._due, attempts, warm=call.warm)
        barred: dict[TierName, Reason] = {
            cast(TierName, tier): "failed" for tier, n in attempts.strikes.items() if n >= STRIKES
        }
        if attempts.was_recalled:  # Time frees up as others go live, but batches are slow today.
            barred["batch"] = "no_time"
        if request.server_tools or request.headers:
            barred["batch"] = "request"
        if (choice := options.best(barred)).tier == "batch":
            self._tell(choice, options)
            obstacle = Joining(self._meter, self._lease, options, attempts).submit(call)
            if obstacle is None:
                raise Pause("batch")
            if obstacle == "held":
                raise self._wait("budget", min(self._intervals.held, options.slack.batch))
            choice = options.best({**barred, "batch": obstacle})
        self._tell(choice, options)
        if choice.tier == "live":
            return send(request)
        try:
            return send(replace(request, tier="flex"))
        except ProviderFault as fault:
            if fault.kind not in ("overloaded", "rate_limit", "invalid"):
                raise
            strikes = self._strike("flex", STRIKES if fault.kind == "invalid" else 1)
        if strikes >= STRIKES:
            return self.route(call, send)
        # Shedding says nothing of the standard tier, so it holds no other call back.
        raise self._wait("flex", min(self._intervals.poll * 2**strikes, options.slack.flex))

    def _answer(self, reply: str) -> Answer:
        session, attempts, model = self._session, self._attempts, self._session.model
        api = self._meter.providers[attempts.provider].batches
        completion = api.completion(json.loads(reply), session.view.head, session.view.entries)
        if model.name != attempts.model:  # A resume has changed it.
            model = model.model_copy(update={"name": attempts.model, "provider": attempts.provider})
        reservation, budgets = self._meter.reservation(model, "step", 0, 0), self._store.budgets
        return Answer(session.journal, budgets, reservation, model, completion, attempts.at, 0)

    def _prepare_retry(self, returned: Returned) -> None:
        kind, message = returned.fault or ("", "")
        if returned.is_late:
            self._attempts = structs.replace(self._attempts, was_recalled=True)
        self._strike("batch", _STRIKES_FOR.get(kind, 1))
        if kind in _REPAIRABLE:
            raise ProviderFault(cast(FaultKind, kind), message)

    def _strike(self, tier: TierName, count: int) -> int:
        strikes = {**self._attempts.strikes, tier: self._attempts.strikes.get(tier, 0) + count}
        self._attempts = structs.replace(self._attempts, strikes=strikes, at=self._store.clock())
        self._store.commit(self._store.batches.note_attempts(self._lease, self._attempts))
        return strikes[tier]

    def _wait(self, reason: str, seconds: float) -> Pause:
        self._store.batches.wait(self._lease, reason, seconds)
        return Pause(reason)

    def _tell(self, choice: Choice, options: Options) -> None:
        run, slack = self._session.run, options.slack
        waits = {"batch": slack.batch, "flex": slack.flex}.get(choice.tier)
        event = self._session.journal.event(
            "tier.chosen",
            **choice._asdict(),
            model=options.model.name,
            usd={tier: round(usd, 9) for tier, usd in options.quote.usd.items()},
            runs=options.runs_left,
            output_tokens=round(options.work.output),
            batch_hit_rate=round(options.hit_rate, 3),
            due_at=self._due.at,
            live_at=waits and self._store.clock() + waits,
        )
        self._store.batches.tell_choice(run.job, " ".join([*choice, run.step]), event)
