"""What a worker does with a run's id: claim it, run its loop, and finish or park it."""

from __future__ import annotations

import logging
import random
import time
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec import structs

from warmfront.monitoring.spans import run_span
from warmfront.shared.errors import Failure, StoreUnavailable, WarmfrontError
from warmfront.shared.records.jobs import Outcome
from warmfront.shared.redaction import Redactor
from warmfront.shared.store import ledger
from warmfront.shared.store.connection import Op, Ticket
from warmfront.shared.store.runs import Lease
from warmfront.shared.text import shorten, well_formed
from warmfront.workers.agent.cancellation import Control, Halt, LeaseLost, MissingCode, Pause
from warmfront.workers.agent.probe import Prober
from warmfront.workers.runtime.services import Services
from warmfront.workers.runtime.wiring import build_loop, build_meter, open_session

LONGEST_RETRY_SECONDS = 30
RUNS_PER_TASK = 25
"""After these the broker chooses a worker again, so that a new one gets its share."""
BUSY_SECONDS = 0.1

logger = logging.getLogger("warmfront")


def execute_run(services: Services, run_id: str, *, in_chord: bool) -> dict[str, Any]:
    """Returns what Flower shows: ids and figures, never content. Failures are values.

    A task goes on with its map's next items, since the broker costs a third as much as an item.
    """
    began, totals, following = time.monotonic(), Counter[str](), [run_id]

    def may_go_on() -> bool:
        # With every thread busy, other tasks may be waiting for this one's.
        has_idle_threads = services.heartbeat.load < services.settings.concurrency
        is_spared = has_idle_threads or time.monotonic() - began < BUSY_SECONDS
        return is_spared and totals["runs"] < RUNS_PER_TASK - 1 and not services.draining.is_set()

    while following:
        result, following = _execute(services, following[0], in_chord, may_go_on)
        totals.update(runs=1, tokens=result.get("tokens", 0), usd=result.get("usd", 0))
    return {**result, **totals, "usd": round(totals["usd"], 6)} if totals["runs"] > 1 else result


def _execute(
    services: Services, run_id: str, in_chord: bool, may_go_on: Callable[[], bool]
) -> tuple[dict[str, Any], list[str]]:
    """With the item that this one's end made due, if the task is to run that too."""
    store = services.store
    try:
        lease = store.runs.claim(run_id, services.queue)
        if lease is None:
            logger.info("Run %s is not due here; its task was a duplicate", run_id)
            return {"state": "duplicate", "run": run_id}, []
        with services.heartbeat.holding(
            Control(lease, draining=services.draining.is_set)
        ) as control:
            with run_span(services.settings, lease.run) as span:
                state, ops = _attempt(services, lease, control, in_chord)
                span.ended_as(state)
            (spent, *_), due = store.db.run_holding_tickets(store.ledger.read_run(run_id), *ops)
            goes_on = state == "succeeded" and lease.run.item is not None and may_go_on()
            kept = [ticket for ticket in due if goes_on and _is_next_item(run_id, ticket)][:1]
            store.db.dispatch([ticket for ticket in due if ticket not in kept])
    except StoreUnavailable as error:
        logger.error("Run %s is left for another worker: %s", run_id, error)
        return {"state": "interrupted", "run": run_id}, []
    run, usage = lease.run, ledger.total(ledger.listed(spent))
    figures = {"tokens": usage.prompt + usage.output, "usd": round(usage.usd, 6)}
    place = {"job": run.job, "step": run.step, "agent": run.agent_name}
    context = {**place, "session": run.session, **figures}
    logger.info("Run %s: %s", state, run.label, extra=context)
    # A cancel or a deadline fails the run in the store, and only takes the lease from its worker.
    outcome = next(store.runs.outcomes([run_id])) if state in ("failed", "superseded") else None
    if outcome and outcome.failure:
        return {"state": "failed", "kind": outcome.failure.kind, **figures, **place}, []
    return {"state": state, **figures, **place}, [ticket.id for ticket in kept]


def _is_next_item(run_id: str, ticket: Ticket) -> bool:
    is_sibling = ticket.id.rpartition(".")[0] == run_id.rpartition(".")[0]
    return is_sibling and not ticket.delay_seconds


def _attempt(
    services: Services, lease: Lease, control: Control, in_chord: bool
) -> tuple[str, list[Op]]:
    """The run's new state, and the operations that store it."""
    runs, run = services.store.runs, lease.run
    session = meter = None
    ops: list[Op] = []
    try:
        if run.function:
            outcome, ops = services.functions.run(lease, control)
        else:
            session = open_session(services, lease.assignment, lease)
            meter = build_meter(services, lease.assignment, session, control)
            if run.setup.probe:
                outcome = Prober(run.setup.probe, meter, services.session_cache.sources).run()
            else:
                outcome = build_loop(services, session, meter, control).run(lease.attempt)
    except LeaseLost:
        return "superseded", []
    except Pause as pause:
        if session:
            session.journal.close(will_return=pause.reason != "batch")
        limit, trouble = control.seconds_left, meter.retries.trouble if meter else None
        parking = runs.park(
            lease, pause.reason, pause.seconds, limit_seconds=limit, trouble=trouble
        )
        in_line = [services.store.pace.wait_for_turn(run.id)] * (pause.reason == "rate_limit")
        return "waiting", [parking, *in_line]
    except MissingCode as missing:
        # In a rolling upgrade, the next worker to take the run may be a newer one.
        settings = services.settings
        patience = settings.upgrade_patience_seconds if settings.redis_url else 0
        if runs.decline(lease, services.heartbeat.name, patience):
            return "waiting", [runs.park(lease, "upgrade", random.uniform(0.1, 1))]
        outcome = Outcome(failure=missing.failure)
    except Halt as halt:
        outcome = Outcome(failure=halt.failure)
    except StoreUnavailable:
        raise
    except WarmfrontError as error:
        outcome = Outcome(failure=Failure("configuration", well_formed(str(error))))
    except BaseException as error:  # A user's layer that exits must not leave the run leased.
        session, outcome = None, Outcome(failure=_unexpected(error, run.label, services.redactor))

    if outcome.failure and outcome.failure.worth_retrying and lease.retried < run.retries:
        seconds = min(LONGEST_RETRY_SECONDS, 0.5 * 2**lease.retried)
        return "retrying", [runs.park(lease, "retry", seconds, retry=True)]
    if session and not outcome.failure and (call := session.view.last_call):
        outcome = structs.replace(outcome, model=call.model)
    ops.append(runs.finish(lease, outcome, in_chord=in_chord))
    if session:
        session.journal.close(will_return=run.follow_up in ("person", "turn"))
        if run.is_chat and (call := session.view.last_call):
            ops.insert(
                0, services.store.agent_stats.begin_wait(run.session, run.agent_name, call.at)
            )
    return "failed" if outcome.failure else "succeeded", ops


def log_unexpected(error: BaseException, label: str) -> None:
    # An exception's message may quote a prompt, so the log gets only its type and its frames.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("Unexpected %s in %s\n%s", type(error).__name__, label, frames)


def _unexpected(error: BaseException, label: str, redactor: Redactor) -> Failure:
    log_unexpected(error, label)
    said = redactor.error(well_formed(f"{type(error).__name__}: {error}")[:2_000])
    return Failure("internal", shorten(said, 1_000))
