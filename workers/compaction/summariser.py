"""Gets a summary from whichever model is cheaper for it, falling back from full to filtered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.model_settings import ModelSettings
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.messages import Prefix, Text, text_of
from warmfront.shared.records.session_log import StopReason
from warmfront.shared.text import estimate_tokens, tagged
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.agent.requests import headers_of, settings_for
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.cache.policy.breakpoints import Lifetimes, place_markers
from warmfront.workers.context import summaries
from warmfront.workers.context.ceilings import text_ceiling
from warmfront.workers.context.entries import Entry, total_tokens
from warmfront.workers.context.head import Head
from warmfront.workers.providers.base import ProviderFault, Request

OUTPUT_HEADROOM = 4
"""Over the expected length, for thinking and for a model that runs long."""
FITS = 0.8
HOLD_BACK = ("rate_limit", "overloaded")


class Summary(NamedTuple):
    text: str | None
    usd: float
    error: str | None = None


class _Attempt(NamedTuple):
    request: Request
    ceiling: int
    strict: bool


class _Reply(NamedTuple):
    request: Request
    text: str
    stop: StopReason

    def answers(self, request: Request) -> bool:
        asked, again = self.request, request
        return (asked.model, asked.entries[-1].blocks) == (again.model, again.entries[-1].blocks)


class Summariser:
    def __init__(
        self, session: OpenSession, meter: Meter, catalogue: Catalogue, *, warm: bool
    ) -> None:
        self._session, self._meter, self._catalogue = session, meter, catalogue
        self._settings = session.agent.context.compaction
        own, named = session.model, self._settings.model
        # To read the cache it must repeat the request, and these would bend or bill the summary.
        last = session.view.last_call
        is_bound = last and last.fingerprint.settings.keys() & {"output", "server_tools"}
        is_plain = not (is_bound or session.server_tools or session.agent.settings.forces_tool)
        self._reads_cache = warm and is_plain and own.markers > 0 and named in (None, own.name)

    def usd(self, tokens: int) -> float:
        return self._routes(tokens)[0][0]

    def summarise(self, leaving: Sequence[Entry], *, is_needed: bool) -> Summary:
        """One that `is_needed` raises a fault that will pass, so that the run waits for it."""
        usd, error, passing = 0.0, "No model's window holds the text to summarise.", None
        last: _Reply | None = None
        for request, ceiling, strict in self._attempts(leaving):
            if last and last.stop == "max_tokens":
                request, ceiling = self._shorter(request, ceiling)
            elif last and last.answers(request):
                # Nothing was filtered out, so the same question is not paid for again.
                if last.stop == "end" and last.text:
                    return Summary(last.text, usd)
                if last.stop == "refused":
                    break
            try:
                answer = self._meter.call(request, "summary", ceiling, can_wait=is_needed)
            except ProviderFault as fault:
                error, passing = str(fault), fault if fault.passes else passing
                if fault.endpoint and (fault.retry_after or fault.kind in HOLD_BACK):
                    self._meter.retries.hold_all_back(fault)
                continue
            self._meter.settle(answer.reservation, answer.settlement())
            usd += answer.usd
            text, stop = text_of(answer.completion.blocks).strip(), answer.completion.stop
            problem = summaries.problem_with(text, self._settings, strict=strict)
            if stop == "end" and not problem:
                return Summary(text, usd)
            last = _Reply(request, text, stop)
            error = problem if stop == "end" and problem else f"The summary ended in {stop}."
        if passing and is_needed:
            raise passing
        return Summary(None, usd, error)

    def _routes(self, tokens: int) -> list[tuple[float, Model | None]]:
        """Cheapest first. `None` stands for the agent's own model, reading its cached prompt."""
        session, settings = self._session, self._settings
        names = (
            [settings.model] if settings.model else [session.model.small_model, session.model.name]
        )
        routes: list[tuple[float, Model | None]] = []
        for name in dict.fromkeys(filter(None, names)):
            try:
                model = self._catalogue[name]
            except InvalidRequest:
                if settings.model:
                    raise
            else:
                routes.append((summaries.cold_usd(model, tokens, settings), model))
        if self._reads_cache:
            routes.append(
                (summaries.cached_usd(session.model, session.view.tokens, settings), None)
            )
        return sorted(routes, key=lambda route: route[0])

    def _attempts(self, leaving: Sequence[Entry]) -> Iterator[_Attempt]:
        """The cheapest in full; then filtered, by another model if there is one."""
        models = [model for _, model in self._routes(total_tokens(leaving))]
        first = self._cold(models[0], leaving, filtered=False) if models[0] else self._cached()
        cold = [model for model in models if model]
        other = next((model for model in cold if model is not models[0]), cold[0])
        yield from filter(None, [first])
        # An imported history may be longer than any window. Its latest part is then summarised.
        while not (second := self._cold(other, leaving, filtered=True)) and len(leaving) > 1:
            leaving = leaving[-(len(leaving) * 3 // 4) :]
        yield from filter(None, [second])

    def _shorter(self, request: Request, ceiling: int) -> tuple[Request, int]:
        """A cold request, for a summary that will not be cut off as the first was."""
        note = summaries.shorter(self._settings, request.max_tokens)
        *texts, order = (message := request.entries[-1]).blocks
        entries = [Entry(message.id, message.kind, (*texts, Text(note), order))]
        return replace(request, entries=entries), ceiling + text_ceiling(note)

    def _max_tokens(self, model: Model) -> int:
        wanted = summaries.expected_output(self._settings) * OUTPUT_HEADROOM
        return min(max(wanted, 2_048), model.max_output, model.window // 4)

    def _cold(self, model: Model, leaving: Sequence[Entry], *, filtered: bool) -> _Attempt | None:
        recent, progress = self._session.view.recent, self._session.view.progress
        latest = progress.asked.text if progress else ""
        instructions = summaries.instructions(self._settings)
        text = "\n\n".join(
            [
                tagged("first_request", summaries.brief(recent.objective)),
                tagged("conversation", summaries.transcript(leaving, filtered=filtered)),
                tagged("latest_request", summaries.brief(latest)),
            ]
        )
        max_tokens = self._max_tokens(model)
        if estimate_tokens(text) * self._session.view.scale > (model.window - max_tokens) * FITS:
            return None
        head = Head("", Prefix(system=(instructions,)))
        message = Entry(0, "user", (Text(text), Text(summaries.WRITE_NOW)))
        providers = self._meter.providers
        named = settings_for(model, self._session, providers).extra_headers
        settings = ModelSettings(extra_headers=named)
        headers = headers_of(settings, providers[model.provider])
        request = Request(model, head, [message], max_tokens, settings=settings, headers=headers)
        return _Attempt(request, head.ceiling + text_ceiling(text), strict=not filtered)

    def _cached(self) -> _Attempt:
        """The last request exactly, tools and all, so that it is read and not paid for again."""
        session, view = self._session, self._session.view
        assert view.last_call
        sent, ttl = view.entries[: view.intact], view.last_call.ttl
        markers = place_markers(view, sent, session.model, Lifetimes(ttl, ttl), mark_tail=True)
        instructions = summaries.instructions(self._settings)
        unsent = [] if view.open_calls else view.entries[view.intact :]
        entries = [*sent, *unsent, Entry(view.length, "nudge", (Text(instructions),))]
        max_tokens = max(self._max_tokens(session.model), session.max_tokens)
        request = self._meter.request(entries, max_tokens, markers=markers)
        settings = request.settings.model_copy(update={"stop_sequences": ()})
        request = replace(request, settings=settings, output_schema=None)
        return _Attempt(request, view.ceiling + text_ceiling(instructions), strict=True)
