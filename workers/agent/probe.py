"""One call for an audit: what the model would do at a logged step. No tool runs."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from itertools import islice

import msgspec

from warmfront.shared.errors import Failure, NotFound
from warmfront.shared.records.jobs import Outcome
from warmfront.shared.records.messages import ToolCall, text_of
from warmfront.shared.records.probes import Action, Probe
from warmfront.workers.agent.cancellation import Halt
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.cache.policy.breakpoints import Markers
from warmfront.workers.context.recent import real_call
from warmfront.workers.context.repairs import without_any_thinking, without_excess_media
from warmfront.workers.context.unedited import unedited
from warmfront.workers.context.view import Sources, View
from warmfront.workers.providers.base import ProviderFault


@dataclass(frozen=True)
class Prober:
    probe: Probe
    meter: Meter
    sources: Sources

    def run(self) -> Outcome:
        meter, view = self.meter, self._view()
        # The request is built on the audited session's view, and paid for by this run.
        journal = copy.copy(meter.session.journal)
        journal.view = view
        audited = replace(meter, session=replace(meter.session, journal=journal))
        request = audited.request(view.entries, meter.session.max_tokens, markers=self._marks(view))
        while True:
            try:
                answer = meter.call(request, "step", view.full_ceiling)
                break
            except ProviderFault as fault:
                if not fault.passes:
                    kind = fault.kind == "credentials"
                    raise Halt(Failure("credentials" if kind else "provider", str(fault))) from None
                meter.retries.after(fault)
        meter.settle(answer.reservation, answer.settlement())
        reply = answer.completion
        calls = tuple(real_call(block) for block in reply.blocks if isinstance(block, ToolCall))
        action = Action(text_of(reply.blocks), calls)
        return Outcome(text=action.text, json=msgspec.json.encode(action).decode())

    def _view(self) -> View:
        probe, session, view = self.probe, self.meter.session, View()
        policy = session.agent.context
        for ref, event in islice(self.meter.store.sessions.log(probe.session), probe.ref):
            if probe.whole:
                event = unedited(event, ref, probe.kept_layers, policy.inline_limit_chars)
            view.fold(event, self.sources)
        if view.length != probe.ref:
            raise NotFound(f"Session {probe.session!r} has been deleted.")
        # Thinking is signed for the edited prompt. Both go without, so that they differ in no more.
        for event in without_any_thinking(view, "audit"):
            view.fold(event, self.sources)
        for event in without_excess_media(view, policy, session.model.media):
            view.fold(event, self.sources)
        return view

    def _marks(self, view: View) -> Markers:
        """The whole history is sent twice, and then once more within the next step's."""
        if not self.meter.session.model.markers:
            return Markers()
        places = {}
        for ref in (self.probe.follows, self.probe.ref) if self.probe.whole else ():
            if count := sum(abs(entry.id) < ref for entry in view.entries):
                places[count - 1, len(view.entries[count - 1].blocks)] = "5m"
        return Markers("5m" if view.head.tokens else None, dict.fromkeys(places, "5m"))
