"""Which of an agent's models takes the next step.

A move costs a cold cache, and a wait is given a price too. A run moves once the wait that it
expects would cost as much, and goes back once being away has cost as much as the return.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from warmfront.shared.catalogue.models import MILLION, Model
from warmfront.shared.store.troubles import Trouble, Troubles
from warmfront.workers.agent.cancellation import Pause
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.agent.retries import LONGEST_RETRY_AFTER_SECONDS
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.providers.base import ProviderFault

FIRST_REST_SECONDS = 2
LONGEST_REST_SECONDS = 60
QUOTA_REST_SECONDS = 600
LOOK_AGAIN_SECONDS = 10
AWAY_SHARE = 0.1
"""A second on a later model weighs this much of a second with no answer at all."""


@dataclass
class Fallback:
    session: OpenSession
    models: Sequence[Model]
    """The agent's own, and then the others in its order."""
    meter: Meter
    troubles: Troubles
    _known: dict[str, Trouble] = field(default_factory=dict)
    _unusable: set[str] = field(default_factory=set)

    def choose(self) -> None:
        """Before each step."""
        if len(self.models) > 1:
            self._look()
            self._move_to(self._best())

    def answered(self) -> None:
        model = self.session.model
        if self._known.get(model.name, Trouble()).faults:
            self.troubles.end(self._endpoint(model))

    def shortened(self, pause: Pause) -> Pause:
        """A run that has chosen to wait out a trouble must wake in time to choose again."""
        known = self._known.get(self.session.model.name, Trouble())
        is_troubled = known.faults or known.backoff_seconds
        if is_troubled and pause.seconds and pause.reason in ("provider", "rate_limit"):
            return Pause(pause.reason, min(pause.seconds, LOOK_AGAIN_SECONDS))
        return pause

    def moves_after(self, fault: ProviderFault) -> bool:
        """Whether the step is to be tried at once on another model."""
        model = self.session.model
        if len(self.models) == 1 or fault.endpoint != self._endpoint(model):
            return False
        if fault.passes or fault.kind == "quota":
            self._record(fault)
        elif model is self.models[0]:
            return False  # A wrong key or request must be seen, and not worked around.
        else:
            self._unusable.add(model.name)
        self._look()
        best = self._best()
        if best is model or self._wait_seconds(best) == math.inf:
            return False
        self.meter.retries.before_moving(fault)
        self._move_to(best, fault.kind)
        return True

    def _record(self, fault: ProviderFault) -> None:
        (before,), now = self.troubles.of([fault.endpoint]), self.meter.store.clock()
        # Calls that were in flight together are one fault.
        faults = before.faults + (now >= before.until)
        rest = min(LONGEST_REST_SECONDS, FIRST_REST_SECONDS * 2.0 ** min(faults - 1, 10))
        if fault.kind == "quota":
            rest = QUOTA_REST_SECONDS
        elif fault.retry_after:
            rest = min(fault.retry_after, LONGEST_RETRY_AFTER_SECONDS)
        elif fault.kind == "transient" and faults == 1:
            rest = 0  # One dropped connection says nothing of the model.
        trouble = Trouble(before.since or now, now + rest, faults, fault.kind == "quota")
        self.troubles.record(fault.endpoint, trouble, rest)

    def _look(self) -> None:
        found = self.troubles.of([self._endpoint(model) for model in self.models])
        self._known = {model.name: one for model, one in zip(self.models, found, strict=True)}

    def _best(self) -> Model:
        here = self.session.model
        waits = {model.name: self._wait_seconds(model) for model in self.models}
        per_second = self.meter.settings.wait_usd_per_minute / 60
        ready = [model for model in self.models if not waits[model.name]]
        if not ready:
            # With no quota anywhere its own model is tried, since someone may have topped it up.
            soonest = min(self.models, key=lambda model: waits[model.name])
            return here if waits[here.name] < math.inf else soonest
        if waits[here.name] == math.inf:
            return ready[0]
        for model in ready:
            if model is here:
                break
            if waits[here.name]:
                waited = self.meter.retries.trouble
                worth = max(waits[here.name], waited.seconds if waited else 0) * per_second
            else:
                worth = self._rent_usd(model, per_second * AWAY_SHARE)
            if worth >= self._prompt_usd(model) - self._prompt_usd(here):
                return model
        return here

    def _wait_seconds(self, model: Model) -> float:
        """A trouble is expected to last as long again as it has so far."""
        trouble, now = self._known[model.name], self.meter.store.clock()
        if not self._can_serve(model) or (trouble.is_quota and now < trouble.until):
            return math.inf
        if now >= trouble.until:
            return trouble.backoff_seconds
        return max(trouble.until - now, now - trouble.since, trouble.backoff_seconds)

    def _can_serve(self, model: Model) -> bool:
        if model is self.models[0]:
            return True
        # History is not cut down for the sake of a passing trouble.
        fits = model is self.session.model or self.session.view.tokens < model.window * 0.8
        has_key = self.meter.providers[model.provider].has_credentials
        return fits and has_key and model.name not in self._unusable and self.meter.can_bound(model)

    def _prompt_usd(self, model: Model) -> float:
        """Of the next call. Only the model that answered last has the session in its cache."""
        view, now = self.session.view, self.meter.store.clock()
        last, rates = view.last_call, model.rates(view.tokens)
        is_warm = last is not None and last.model == model.name and now < last.warm_until
        read = min(view.tokens, last.tokens.prompt) if last and is_warm else 0
        cold = rates.cache_write_5m if model.markers else rates.input
        return (read * rates.cache_read + (view.tokens - read) * cold) / MILLION

    def _rent_usd(self, preferred: Model, usd_per_second: float) -> float:
        """What being here has cost so far. With no cache to lose, the return is never dearer."""
        view, here, now = self.session.view, self.session.model, self.meter.store.clock()
        last = view.last_call
        if last is None or last.model != here.name or now >= last.warm_until:
            return math.inf
        since, turn = view.model_since
        dearer = max(0, here.usd(last.tokens) - preferred.usd(last.tokens))
        return (now - since) * usd_per_second + (view.turn - turn) * dearer

    def _move_to(self, model: Model, fault: str = "") -> None:
        session = self.session
        if model is not (here := session.model):
            is_back = self.models.index(model) < self.models.index(here)
            reason = fault or ("recovered" if is_back else "unavailable")
            moved = {"from": here.name, "to": model.name, "reason": reason}
            session.journal.report(session.journal.event("model.switched", **moved))
            session.model = model

    def _endpoint(self, model: Model) -> str:
        return self.meter.providers[model.provider].endpoint(model)
