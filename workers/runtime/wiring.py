"""Builds a run's collaborators from the worker's services. Each gets only what it uses."""

from __future__ import annotations

import contextlib
from functools import partial

from pydantic import ValidationError

from warmfront.shared.catalogue.support import require_support
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.scopes import scopes_of
from warmfront.shared.store.ledger import Payer
from warmfront.shared.store.runs import Assignment, Lease
from warmfront.shared.store.troubles import Troubles
from warmfront.shared.text import well_formed
from warmfront.workers.agent.cancellation import Control, Halt, LeaseLost, MissingCode, Pause
from warmfront.workers.agent.fallback import Fallback
from warmfront.workers.agent.hooks import Hooks
from warmfront.workers.agent.journal import Deltas, Journal
from warmfront.workers.agent.loop import Loop
from warmfront.workers.agent.metered_call import Meter
from warmfront.workers.agent.model_step import ModelStep
from warmfront.workers.agent.prefix import PrefixPinner
from warmfront.workers.agent.retries import Retries
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.batches.routing import TierRouter
from warmfront.workers.cache.keepalive import KeepAlive, is_as_last_sent, is_worth_a_look
from warmfront.workers.cache.single_flight import SingleFlight
from warmfront.workers.compaction.rewriting import Compactor
from warmfront.workers.providers.base import ProviderFault
from warmfront.workers.runtime.contexts import Contexts
from warmfront.workers.runtime.services import Services
from warmfront.workers.tools.execution.gate import Gate
from warmfront.workers.tools.execution.round import ToolRound
from warmfront.workers.tools.execution.toolbox import Toolbox


def open_session(services: Services, assignment: Assignment, lease: Lease | None) -> OpenSession:
    run, cache = assignment.run, services.session_cache
    try:
        agent = cache.agent(run.agent, assignment.job.settings.get("/".join(run.code)))
        usual = services.catalogue[agent.model] if run.cheaper_model else None
        if run.cheaper_model:
            agent = agent.model_copy(update={"model": run.cheaper_model, "fallback": ()})
        models = {name: services.catalogue[name] for name in agent.models}
        for name, model in models.items():
            require_support(agent, name, model)
    except (InvalidRequest, ValidationError) as error:
        raise MissingCode(well_formed(str(error))) from None
    journal = Journal(services.store, cache, run, lease)
    last = journal.view.last_call  # A session stays on a fallback until going back pays.
    name = last.model if last and last.model in models else agent.model
    return OpenSession(run, agent, models[name], journal, usual or models[agent.model], usual)


def build_meter(
    services: Services, assignment: Assignment, session: OpenSession, control: Control
) -> Meter:
    run, job, store, settings = assignment.run, assignment.job, services.store, services.settings
    payer = Payer.of(run, job)
    scopes = scopes_of(run, session.agent, job, assignment.budget, settings.budget)
    retries = Retries(store, settings, control, in_pipeline=job.kind == "pipeline")
    return Meter(
        session,
        payer,
        scopes,
        store,
        services.providers,
        settings,
        control,
        retries,
        services.slow_starts,
    )


def build_loop(services: Services, session: OpenSession, meter: Meter, control: Control) -> Loop:
    store, journal = services.store, session.journal
    redactor = services.redactor.with_variables(session.agent.settings.secret_variables)
    load_head, stuck = services.session_cache.sources.head, services.stuck_calls
    code = services.code.find(session.run, session.agent)
    toolbox = Toolbox(session, code.tools, services.mcp, control)
    assert control.lease
    contexts = Contexts(control.lease.assignment, store.blobs, services.resources)
    hooks = Hooks(session, code.hooks, contexts, store, control)
    gate = Gate(session, toolbox, store, stuck, hooks)
    due = control.lease.assignment.job.due
    step = ModelStep(
        session,
        store,
        meter,
        Compactor(session, meter, services.catalogue, code.layers, redactor),
        SingleFlight(store, journal, control),
        partial(
            Deltas, store, journal, lambda: services.heartbeat.load, held=bool(hooks.on("answer"))
        ),
        hooks.review,
        load_head,
        services.queue,
        TierRouter(meter, control.lease, due) if due else None,
    )
    pinner = PrefixPinner(session, toolbox, store, meter, load_head)
    tools = ToolRound(
        session, toolbox, gate, store, control, services.settings, redactor, stuck, hooks
    )
    here = session.model
    models = [here if n == here.name else services.catalogue[n] for n in session.agent.models]
    fallback = Fallback(session, models, meter, Troubles(store.db))
    return Loop(
        session,
        store,
        control,
        meter.retries,
        pinner,
        step,
        fallback,
        tools,
        hooks,
        code.output_type,
    )


def keep_alive(services: Services, name: str) -> None:
    """Needs no lease: a ping writes nothing to the log, and is due while a tool holds that."""
    store, state = services.store, services.store.prefix_cache.idle_state(name)
    if state is None or not is_worth_a_look(state, store.clock()):
        return
    # A budget, the provider or the user may come first. The cache then lapses.
    lapses = contextlib.suppress(Halt, Pause, LeaseLost, ProviderFault)
    with services.heartbeat.holding(Control()) as control, contextlib.ExitStack() as stack, lapses:
        session = open_session(services, state.assignment, None)
        stack.callback(session.journal.close, will_return=True)
        if is_as_last_sent(session):
            meter, compactor = build_meter(services, state.assignment, session, control), None
            # A rewrite without the user's own layers would keep what they are there to remove.
            with contextlib.suppress(Halt):
                has_layers = session.agent.context.layers
                layers = services.code.find(session.run, session.agent).layers if has_layers else {}
                compactor = Compactor(session, meter, services.catalogue, layers, services.redactor)
            KeepAlive(session, state, store, meter, compactor, services.queue).decide()
