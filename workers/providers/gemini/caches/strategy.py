"""A step's call, through an explicit cache where one pays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from warmfront.shared.store import Store
from warmfront.shared.store.explicit_caches import ExplicitCaches
from warmfront.workers.agent.metered_call import Answer, Meter
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.providers.base import ProviderFault, Request
from warmfront.workers.providers.gemini.caches.choice import Choice
from warmfront.workers.providers.gemini.caches.cost import IMPLICIT_BLOCK_TOKENS
from warmfront.workers.providers.gemini.caches.lifecycle import Lifecycle
from warmfront.workers.providers.provider import Send

if TYPE_CHECKING:
    from warmfront.workers.providers.gemini.api import Gemini

TRIES = 2
"""A cache that has gone is made again once."""


@dataclass(frozen=True)
class ExplicitCaching:
    session: OpenSession
    meter: Meter
    store: Store
    caches: ExplicitCaches
    api: Gemini

    def send(self, send: Send, ceiling: int, request: Request, *, warm: bool) -> Answer:
        """No trouble with a cache fails the call: it then goes out whole."""
        model, policy = self.session.model, self.session.agent.cache
        least = model.explicit_cache_min_tokens
        # A cache would have to hold these, and its upkeep would go without the headers.
        is_plain = request.settings.tool_choice == "auto" and not (
            request.server_tools or request.headers
        )
        allowed = policy.enabled and policy.explicit != "never" and is_plain
        if not (least and model.storage_usd_per_hour is not None and allowed and ceiling >= least):
            return send(request)

        caches = self.caches
        for _ in range(TRIES):
            choice = Choice(self.session, self.store.prefix_cache, caches, warm=warm)
            wanted, lifecycle = (
                choice.wanted(request.tier),
                Lifecycle(self.session, self.meter, self.store, self.api, caches, choice.head),
            )
            record = lifecycle.obtain(wanted, request, ceiling) if wanted else None
            if record is None:
                break
            try:
                return send(replace(request, cache_name=record.name, cached_until=record.place))
            except ProviderFault as fault:
                if fault.kind == "invalid" and not fault.billed:
                    # The cache is to blame only if the same request succeeds without it.
                    answer = send(request)
                    lifecycle.discard(record, fault)
                    return answer
                if fault.kind != "cache_gone":
                    raise
                lifecycle.discard(record, fault)

        if wanted or choice.held:
            caches.leave(self.session.run.session)
        answer = send(request)
        if choice.warm_tokens >= model.min_cache_tokens + IMPLICIT_BLOCK_TOKENS:
            hit = answer.completion.tokens.read >= choice.warm_tokens / 3
            caches.record_lookup(model.name, hit=hit)
        return answer
