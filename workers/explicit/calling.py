"""A step's call, through an explicit cache where one pays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from warmfront.workers.cache.explicit_cost import IMPLICIT_BLOCK_TOKENS
from warmfront.workers.calls import Answer
from warmfront.workers.explicit.choice import Choice
from warmfront.workers.explicit.keeping import Keeping
from warmfront.workers.explicit.release import caches_of
from warmfront.workers.providers.base import ProviderFault, Request
from warmfront.workers.work import Work

TRIES = 2
"""A cache that has gone is made again once."""


def send_cached(
    work: Work, request: Request, ceiling: int, send: Callable[[Request], Answer], *, warm: bool
) -> Answer:
    """No trouble with a cache fails the call: it then goes out whole."""
    model, policy = work.model, work.agent.cache
    least = model.explicit_cache_min_tokens if model.provider == "gemini" else None
    allowed = policy.enabled and policy.explicit != "never"
    if not (least and model.storage_usd_per_hour is not None and allowed and ceiling >= least):
        return send(request)

    caches = caches_of(work.runtime)
    for _ in range(TRIES):
        choice = Choice(work, caches, warm=warm)
        wanted, keeping = choice.wanted(), Keeping(work, caches, choice.head)
        record = keeping.obtain(wanted, request, ceiling) if wanted else None
        if record is None:
            break
        try:
            return send(replace(request, cache_name=record.name, cached_until=record.place))
        except ProviderFault as fault:
            if fault.kind == "invalid":
                # The cache is to blame only if the same request succeeds without it.
                answer = send(request)
                keeping.discard(record, fault)
                return answer
            if fault.kind != "cache_gone":
                raise
            keeping.discard(record, fault)

    if wanted or choice.held:
        caches.leave(work.run.session)
    answer = send(request)
    if choice.warm_tokens >= model.min_cache_tokens + IMPLICIT_BLOCK_TOKENS:
        hit = answer.completion.tokens.read >= choice.warm_tokens / 3
        caches.record_lookup(model.name, hit=hit)
    return answer
