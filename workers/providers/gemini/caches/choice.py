"""Gathers what is known of one call's caches, and picks the one to use, if any."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from warmfront.shared.catalogue.models import ServiceTier
from warmfront.shared.store.explicit_caches import CacheRecord, ExplicitCaches, Keep
from warmfront.shared.store.prefix_cache import PrefixCache
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.cache.policy.breakpoints import Place
from warmfront.workers.cache.policy.prefixes import shared_prefixes
from warmfront.workers.providers.gemini.caches import places as places
from warmfront.workers.providers.gemini.caches.cost import Option, Outlook, hit_rate

ABOVE_MINIMUM = 1.1
"""Our count is an estimate, and the provider refuses a cache that falls short."""


class Wanted(NamedTuple):
    id: str
    place: Place
    keep: Keep
    record: CacheRecord | None
    """If the session holds it already."""


class Choice:
    def __init__(
        self, session: OpenSession, prefixes: PrefixCache, caches: ExplicitCaches, *, warm: bool
    ) -> None:
        self._session, self._prefixes, self._account = session, prefixes, caches.account
        view, run, self._now = session.view, session.run, caches.clock()
        self._least = (session.model.explicit_cache_min_tokens or 0) * ABOVE_MINIMUM
        self._shared = places.shared_places(view)
        self._ids = {place: self._id(place) for place in self._shared}
        self.head = self._ids[places.HEAD]
        job = None if view.last_call else run.job
        self._survey = caches.survey(run.session, list(self._ids.values()), session.model.name, job)
        self.held = self._survey.held
        self._live = {
            r.place: r for r in self._survey.records.values() if r.id == self._id(r.place)
        }
        self.warm_tokens = 0 if self.held else self._sent_lately(warm)

    def wanted(self, tier: ServiceTier) -> Wanted | None:
        session, survey = self._session, self._survey
        if survey.paused:
            return None
        rate = hit_rate(survey.implicit_hits, survey.implicit_chances)
        outlook = Outlook(session.model, session.view.tokens, self.warm_tokens, rate, tier)
        best = outlook.choose(self._options(), always=session.agent.cache.explicit == "always")
        if best is None:
            return None
        has_siblings = bool(session.run.share or session.run.parent)
        keep: Keep = "job" if has_siblings and best.place in self._shared else "session"
        if best.forecast.idle_seconds and not best.forecast.growth_tokens:
            keep = "lifetime"  # It is for jobs that have yet to come.
        live = self._live.get(best.place)
        held = live if live and live.name and live.id == self.held else None
        return Wanted(live.id if live else self._id(best.place), best.place, keep, held)

    def _options(self) -> Iterator[Option]:
        session, view = self._session, self._session.view
        own = places.own_forecast(view, session.agent, session.run, self._now)
        forecasts = [(place, own) for place in dict.fromkeys([*self._shared, *self._live])]
        if view.last_call is None:
            shared = places.shared_forecasts(view, session.run, self._survey.recent_jobs)
            forecasts += [pair for pair in shared if pair[0] in self._shared]
        # A cache of its own that adds little would only keep the session from sharing one.
        end = places.own_place(view)
        if self._tokens(end) - self._tokens(self._shared[-1]) >= self._least / 2:
            forecasts.append((end, own))
        for place, forecast in forecasts:
            if (tokens := self._tokens(place)) >= self._least or place in self._live:
                yield Option(place, tokens, place in self._live, forecast)

    def _sent_lately(self, warm: bool) -> int:
        session, view = self._session, self._session.view
        if view.last_call:
            return self._tokens((min(view.intact, len(view.entries) - 1), 0)) if warm else 0
        prefixes = [] if self._live else shared_prefixes(view, session.agent, session.model)
        lifetimes = self._prefixes.warm_ttls(prefixes, self._now) if prefixes else []
        # The prefixes that are long enough to have names are the last of the shared places.
        pairs = zip(reversed(self._shared), reversed(lifetimes), strict=False)
        return next((self._tokens(place) for place, lifetime in pairs if lifetime), 0)

    def _tokens(self, place: Place) -> int:
        return places.tokens_until(self._session.view, place)

    def _id(self, place: Place) -> str:
        session = self._session
        return places.cache_id(self._account, session.model.name, session.view, place)
