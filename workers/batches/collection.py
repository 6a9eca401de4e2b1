"""Settles the calls of a batch, each once, and hands their results to their runs."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from warmfront.shared.catalogue.models import Model
from warmfront.shared.records.batches import BatchCall, Returned
from warmfront.shared.records.events import Event
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import Store
from warmfront.shared.store.batches import Batch
from warmfront.shared.store.budgets import Reservation
from warmfront.shared.store.connection import Op
from warmfront.shared.store.ledger import Payer
from warmfront.workers.agent.metered_call import Answer
from warmfront.workers.context.head import NO_HEAD
from warmfront.workers.providers.base import ProviderFault
from warmfront.workers.providers.batches import BatchApi, BatchResult, BatchStatus, Json

AT_ONCE = 100
LEAST_TO_LEARN_FROM = 10
"""In a smaller batch, the first request's miss would pass for a poor hit rate."""


@dataclass(frozen=True)
class _Reporter:
    call: BatchCall
    at: float

    def event(self, kind: str, /, **data: Any) -> Event:
        return Event(kind, self.at, self.call.step, self.call.run, data)


class Collection:
    def __init__(self, batch: Batch, store: Store) -> None:
        self._batch, self._store, self._now = batch, store, store.clock()
        self.calls = store.batches.calls(batch.id)
        """Those that are still to be settled."""
        self.counts = Counter[str]()

    def read(self, api: BatchApi, model: Model) -> None:
        """A few results at a time, so that memory stays flat."""
        results = api.results(self._batch.provider_id)
        self._commit(op for result in results for op in self._settling(api, model, result))

    def unread(self, status: BatchStatus) -> int:
        """How many replies the provider has billed, and did not give."""
        return min(len(self.calls), status.succeeded - self.counts["succeeded"])

    def hand_back(
        self, ids: Iterable[str], fault: ProviderFault | None = None, *, billed_share: float = 0
    ) -> None:
        """Of calls that have no reply. If some were billed, each is charged that share."""
        self._commit(self._failing(id, fault, billed_share) for id in list(ids))

    def _commit(self, ops: Iterator[Op]) -> None:
        while some := list(islice(ops, AT_ONCE)):
            self._store.commit(*some)

    def _settling(self, api: BatchApi, model: Model, result: BatchResult) -> Iterator[Op]:
        is_open = result.custom_id in self.calls
        if result.reply is None:
            if is_open:
                yield self._failing(result.custom_id, result.fault, 0)
            return
        if is_open:
            try:
                answered = self._answered(api, model, result.custom_id, result.reply)
            except (ProviderFault, LookupError, TypeError, AttributeError):
                return  # It was billed, and stays among the unread.
            yield answered
        self.counts["succeeded"] += 1

    def _answered(self, api: BatchApi, model: Model, id: str, reply: Json) -> Op:
        batch, completion, call = self._batch, api.completion(reply, NO_HEAD, ()), self.calls[id]
        answer = Answer(
            _Reporter(call, self._now),
            self._store.budgets,
            self._reservation(id),
            model,
            completion,
            batch.submitted_at,
            self._now - batch.submitted_at,
        )
        saved = Usage(usd_saved_tier=answer.usd_at("standard") - answer.usd)
        details = {"refusal": completion.detail} if completion.detail else {}
        settle = answer.settlement(cold=True, saved=saved, context=call.context, **details)
        teaches = call.shared_tokens and batch.size >= LEAST_TO_LEARN_FROM
        hit = completion.tokens.read >= call.shared_tokens / 3 if teaches else None
        del self.calls[id]
        return self._store.batches.end_call(batch, call, settle, Returned(json.dumps(reply)), hit)

    def _failing(self, id: str, fault: ProviderFault | None, billed_share: float) -> Op:
        batch, reservation, call = self._batch, self._reservation(id), self.calls.pop(id)
        is_late = self._now >= batch.live_at
        if fault is None and batch.state == "running" and not is_late:
            fault = ProviderFault("transient", "The batch ended before the request was made.")
        self.counts["failed" if fault else "unsent"] += 1
        usd, reports = call.usd * billed_share, []
        if fault or usd:
            said = str(fault) if fault else "The provider gave no result for a cancelled batch."
            details = {"model": batch.spec.model, "kind": "step", "tier": "batch", "usd": usd}
            reporter = _Reporter(call, self._now)
            reports.append(reporter.event("model.request.failed", **details, error=said))
        usage = Usage(usd=usd, usd_without_cache=usd, usd_estimated=usd)
        tokens = round(call.tokens * billed_share)
        settle = self._store.budgets.settle(reservation, tokens, usage, reports, tier="batch")
        returned = Returned(fault=(fault.kind, str(fault)) if fault else None, is_late=is_late)
        return self._store.batches.end_call(batch, call, settle, returned)

    def _reservation(self, id: str) -> Reservation:
        """The store has its scopes and accounts, under this id."""
        call = self.calls[id]
        payer = Payer(call.job, call.step, call.run, "", "")
        return Reservation(payer, (), self._batch.spec.model, "step", call.tokens, call.usd, id)
