"""Runs an audit. Each call is a job of its own, whose cap is what is left of the budget."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import takewhile
from typing import Any

import msgspec

from warmfront.orchestrator.audit import actions, judge, sampling
from warmfront.orchestrator.audit.report import Audit, AuditedStep, Verdict, excess_interval
from warmfront.orchestrator.audit.sampling import EditedStep
from warmfront.orchestrator.client.history import history
from warmfront.orchestrator.client.job import Job
from warmfront.shared import limits
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.budget import Budget
from warmfront.shared.definitions.policies import ContextPolicy
from warmfront.shared.errors import Failure, InvalidRequest, JobFailed, NotFound
from warmfront.shared.records.arguments import strings_in
from warmfront.shared.records.jobs import Setup
from warmfront.shared.records.probes import Action, Probe
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import Store, ledger

MOST_STEPS = 1_000
Submit = Callable[[Agent, str, Setup], Job]
Progress = Callable[[int, int], None]


class Auditor:
    def __init__(
        self,
        store: Store,
        catalogue: Catalogue,
        submit: Submit,
        budget_usd: float,
        judge_model: str | None,
        seed: int,
    ) -> None:
        if not (isinstance(budget_usd, int | float) and 0 < budget_usd < math.inf):
            raise InvalidRequest(f"An audit's budget is dollars above 0, not {budget_usd!r}.")
        if judge_model:
            catalogue.capabilities(judge_model)
        self._store, self._catalogue, self._submit = store, catalogue, submit
        self._budget_usd, self._judge_model, self._seed = budget_usd, judge_model, seed
        self._chance, self._usd = random.Random(seed), 0.0

    def audit(self, sessions: Sequence[str], most: int, on_progress: Progress | None) -> Audit:
        store, sessions = self._store, list(dict.fromkeys(sessions))
        if not sessions:
            raise InvalidRequest("An audit needs at least one session.")
        if most < 1:
            raise InvalidRequest("An audit needs at least one step.")
        limits.require_within("steps to audit", most, MOST_STEPS)
        if missing := next((name for name in sessions if not store.sessions.exists(name)), None):
            raise NotFound(f"There is no session {missing!r}.")
        found = sampling.edited_steps(store, sessions, self._catalogue)
        fitting = [step for step in found if step.fits]
        drawn = sampling.sample(fitting, most, self._budget_usd, self._seed)
        if fitting and not drawn:
            usd = max(sampling.needed_usd([step]) for step in fitting)
            raise InvalidRequest(f"The budget covers no step. One needs up to ${usd + 0.005:.2f}.")

        steps: list[AuditedStep] = []
        stopped = None
        for before, step in zip([None, *drawn], drawn, strict=False):
            if on_progress:
                on_progress(len(steps), len(drawn))
            try:
                follows = before.ref if before and before.session == step.session else 0
                steps.append(self._step(step, follows))
            except JobFailed as error:
                if not steps:
                    raise
                stopped = str(error)
                break

        spent = sum((ledger.total(store.ledger.session(name)) for name in sessions), Usage())
        effect = sum(not step.effect.same for step in steps) / max(1, len(steps))
        noise = sum(not step.noise.same for step in steps) / max(1, len(steps))
        return Audit(
            steps=steps,
            edited_steps=len(fitting),
            too_long=len(found) - len(fitting),
            disagreement=effect,
            noise=noise,
            excess=effect - noise,
            interval=excess_interval(steps),
            usd=self._usd,
            usd_sessions=spent.usd,
            usd_saved_editing=spent.usd_saved_editing,
            stopped=stopped,
        )

    def _step(self, step: EditedStep, follows: int) -> AuditedStep:
        agent, kept = _without_code(step), sampling.kept_layers(step.agent)
        edited, whole, again = (
            msgspec.convert(self._ask(agent, "Audit.", Setup(probe=probe)), Action)
            for is_whole in (False, True, True)
            for probe in [Probe(step.session, step.ref, is_whole, kept, follows)]
        )
        said = cache(partial(self._said_before, step))
        effect, noise = (self._compare(step, one, whole, said) for one in (edited, again))
        looked_up = actions.is_lookup(edited) and not actions.is_lookup(whole)
        shown, *wholes = map(actions.described, (edited, whole, again))
        place = step.session, step.ref, step.hidden_tokens
        return AuditedStep(*place, shown, wholes[0], wholes[1], effect, noise, looked_up)

    def _compare(
        self, step: EditedStep, one: Action, other: Action, said: Callable[[], str]
    ) -> Verdict:
        readers = {tool.name for tool in step.agent.tools if tool.kind == "file_read"}
        if (same := actions.agree(one, other, readers, lambda text: text in said())) is not None:
            return Verdict(same)
        asked = judge.question(step.request, one, other, self._chance)
        label = self._ask(judge.judge_on(self._judge_model or step.model.name), asked, Setup())
        return Verdict(label["same"], model_labelled=True, reason=label["reason"])

    def _said_before(self, step: EditedStep) -> str:
        earlier = takewhile(lambda one: one.ref < step.ref, history(self._store, step.session))
        return "\n".join(
            text
            for message in earlier
            for text in strings_in([message.text, *(call.input for call in message.tool_calls)])
        )

    def _ask(self, agent: Agent, text: str, setup: Setup) -> Any:
        caps = {"usd_per_run": max(0.0, self._budget_usd - self._usd)}
        job = self._submit(
            agent.replace(budget=Budget.unlimited().model_copy(update=caps)), text, setup
        )
        try:
            return job.result().data
        finally:
            self._usd += job.snapshot().usage.usd
            # It quotes the session, and must not outlast that.
            self._store.jobs.stop(job.id, Failure("cancelled", "The audit was stopped."))
            self._store.jobs.delete(job.id)


def _without_code(step: EditedStep) -> Agent:
    """The tools' definitions and the instructions come from the session's log."""
    agent = step.agent
    return Agent(
        name="audit",
        model=step.model.name,
        context=ContextPolicy(inline_limit_chars=agent.context.inline_limit_chars),
        **{
            name: getattr(agent, name)
            for name in ("output", "max_tokens", "thinking", "effort", "settings")
        },
    )
