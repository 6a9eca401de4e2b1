"""A probe's calls: straight to the provider, with no repair or retry to hide what happens."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.budget import Budget
from warmfront.shared.records.jobs import JobSpec
from warmfront.shared.records.usage import CallKind, Tokens, Usage
from warmfront.shared.scopes import job_scopes, scopes_of_job
from warmfront.shared.store import Store
from warmfront.shared.store.budgets import Reservation
from warmfront.shared.store.ledger import Payer
from warmfront.workers.context.ceilings import entry_ceiling
from warmfront.workers.providers.base import Api, Completion, ProviderFault, Request
from warmfront.workers.providers.batches import Unheard
from warmfront.workers.providers.provider import Provider

NAME = "warmfront doctor"
"""The agent that the ledger shows."""
CACHE_SECONDS = 60


class OverBudget(Exception):
    """The next call could pass a cap."""


@runtime_checkable
class MakesCaches(Protocol):
    def create_cache(self, request: Request, label: str, seconds: float) -> Any: ...

    def delete_cache(self, name: str) -> None: ...


@dataclass
class Caller:
    model: Model
    provider: Provider[Api]
    store: Store
    budget: Budget
    """The deployment's."""
    most_usd: float
    usd: float = 0.0

    def send(self, request: Request) -> Completion:
        with self._reserved(request, "step" if request.max_tokens else "ping") as settle:
            reply = self.provider.api.send(request, Unheard())
            settle(reply.tokens, self.model.usd(reply.tokens) * (1 + reply.surcharge))
        return reply

    @contextmanager
    def explicit_cache(self, request: Request) -> Iterator[Request]:
        """The same request, through a cache that holds its prefix."""
        api = self.provider.api
        assert isinstance(api, MakesCaches)
        with self._reserved(request, "cache") as settle:
            made = api.create_cache(request, NAME, CACHE_SECONDS)
            hourly = made.tokens * (self.model.storage_usd_per_hour or 0) / 1e6
            usd = self.model.usd(Tokens(made.tokens)) + hourly * CACHE_SECONDS / 3600
            settle(Tokens(cache_write_5m=made.tokens), usd)
        try:
            yield replace(request, cache_name=made.name)
        finally:
            with suppress(ProviderFault):  # It lapses in a minute anyway.
                api.delete_cache(made.name)

    @contextmanager
    def _reserved(
        self, request: Request, kind: CallKind
    ) -> Iterator[Callable[[Tokens, float], None]]:
        reservation, budgets = self._worst_case(request, kind), self.store.budgets
        if self.usd + reservation.usd > self.most_usd:
            raise OverBudget(f"The next call could pass --max-usd ({self.most_usd:g}).")
        while obstacle := budgets.reserve(reservation, None):
            if obstacle.kind == "spent":
                raise OverBudget(obstacle.failure.message if obstacle.failure else "A cap is full.")
            time.sleep(0.2)
        counted, usd = reservation.tokens, reservation.usd
        usage = Usage(calls=1, usd=usd, usd_without_cache=usd, usd_estimated=usd)

        def settle(tokens: Tokens, usd: float) -> None:
            nonlocal counted, usage
            counted, plain = self.model.budget_tokens(tokens), self.model.usd_without_cache(tokens)
            counts = tokens.uncached, tokens.read, tokens.written
            usage = Usage(1, *counts, output=tokens.output, usd=usd, usd_without_cache=plain)

        try:
            yield settle
        except ProviderFault as fault:
            counted, usage = (counted, usage) if fault.billed else (0, Usage())
            raise
        finally:
            self.usd += usage.usd
            self.store.commit(budgets.settle(reservation, counted, usage))

    def _worst_case(self, request: Request, kind: CallKind) -> Reservation:
        loaded = sum(len(tool.text) for tool in request.head.prefix.tools if tool.deferred)
        prompt = request.head.ceiling + loaded + request.overhead
        prompt += sum(map(entry_ceiling, request.entries))
        prices = (Tokens(prompt), Tokens(cache_write_5m=prompt))
        output = self.model.rates(prompt).output * request.max_tokens / 1e6
        usd = (max(map(self.model.usd, prices)) + output) * (1 + self.provider.unknown_surcharge)
        token = self.store.new_token()
        job = JobSpec(
            id=token, kind="task", name=NAME, scopes=job_scopes(token, None, None, self.budget)
        )
        payer, scopes = Payer(token, NAME, token, token, NAME), scopes_of_job(job, {}, self.budget)
        return Reservation(
            payer, scopes, self.model.name, kind, prompt + request.max_tokens, usd, token
        )
