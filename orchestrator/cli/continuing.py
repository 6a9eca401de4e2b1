"""`approve`, `reject`, `resume` and `cancel`, for a job whose process may be long gone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from warmfront.orchestrator.cli import origin, terminal
from warmfront.orchestrator.cli.exits import Exit
from warmfront.orchestrator.cli.following import (
    Follower,
    Manner,
    describe_approval,
    describe_pending,
)
from warmfront.orchestrator.cli.lookup import find_job, is_stopped, stored_definition
from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.client.submission import checked
from warmfront.shared.definitions.budget import Budget
from warmfront.shared.errors import InvalidRequest, NotFound
from warmfront.shared.records.jobs import Approval


def decide(
    id: str,
    approval: str | None,
    approved: bool,
    note: str,
    file: str | None,
    apps: Sequence[str],
    manner: Manner,
) -> Exit:
    with Client() as reader:
        found = find_job(reader, id)
        chosen = _pending(found, approval)
        with _follower(reader, found, file, apps, manner) as monitor:
            # First the move, which may be refused, so that no decision is left with nobody to act.
            if monitor.take_over and is_stopped(reader, found.info()):
                monitor.take_over()
            (monitor.job.approve if approved else monitor.job.reject)(chosen, note)
            verdict = "Approved" if approved else "Rejected"
            terminal.note(f"{verdict}: {describe_approval(chosen, command=False)}")
            if manner.detach and origin.is_embedded() and is_stopped(reader, found.info()):
                terminal.note(f"Nothing runs the job now. To go on: warmfront resume {found.id}")
            return monitor.to_the_end()


def resume(
    id: str,
    caps: Mapping[str, str],
    within: float | None,
    file: str | None,
    apps: Sequence[str],
    manner: Manner,
    *,
    repeat_interrupted: bool,
) -> Exit:
    changes = {cap: None if amount.lower() == "none" else amount for cap, amount in caps.items()}
    budget = checked(Budget, changes) if caps else None
    with Client() as reader:
        found = find_job(reader, id)
        record = found.info()
        if manner.detach and origin.is_embedded() and not (record.spec.due or within):
            raise InvalidRequest("--detach needs a cluster: set WARMFRONT_REDIS_URL.")
        if (budget or within) and not record.failure:
            option = "--budget" if budget else "--within"
            problem = f"{option} is for a failed or cancelled job, and this one"
            raise InvalidRequest(
                f"{problem} has succeeded."
                if record.ended_at
                else f"{problem} has not ended. Cancel it first, which keeps what it has "
                f"finished: warmfront cancel {found.id}"
            )
        with _follower(
            reader, found, file, apps, manner, budget, within, repeat_interrupted
        ) as monitor:
            if record.failure and monitor.take_over:
                monitor.take_over()
            elif record.failure:
                monitor.job.resume(
                    budget=budget,
                    finish_within_seconds=within,
                    repeat_interrupted=repeat_interrupted,
                )
            return monitor.to_the_end()


def cancel(id: str, *, as_json: bool) -> None:
    with Client() as client:
        job = find_job(client, id)
        was_running = job.cancel()
        if as_json:
            terminal.say_json({"id": job.id, "cancelled": was_running, "status": job.status})
        elif was_running:
            terminal.say(f"Job {job.id} is cancelled.")
        else:
            terminal.say(f"Job {job.id} had ended already: {job.status}.")


def _pending(job: Job, id: str | None) -> Approval:
    pending = job.approvals()
    matches = [approval for approval in pending if id in (None, approval.id)]
    if not pending:
        raise NotFound(f"Job {job.id} has no approval pending. Its status is {job.status}.")
    if not matches:
        raise NotFound(f"No approval {id!r} is pending. These are:\n{describe_pending(pending)}")
    if len(matches) > 1:
        raise InvalidRequest(
            f"Several approvals are pending. Name one:\n{describe_pending(pending)}"
        )
    return matches[0]


@contextmanager
def _follower(
    reader: Client,
    found: Job,
    file: str | None,
    apps: Sequence[str],
    manner: Manner,
    budget: Budget | None = None,
    within: float | None = None,
    repeat_interrupted: bool = False,
) -> Iterator[Follower]:
    record = found.info()
    only_decides = manner.detach and not (record.spec.due or within)
    if only_decides or record.status == "succeeded" or not origin.is_embedded():
        yield Follower(reader, found, manner)
        return
    stored = stored_definition(reader.store, record.spec)
    with ExitStack() as stack:
        loaded = stack.enter_context(origin.origin_of(record.spec, file, apps))
        client = stack.enter_context(origin.client_for(loaded))
        job = client.job(found.id)
        yield Follower(
            client,
            job,
            manner,
            lambda: job.resume(
                origin.with_functions(stored, loaded),
                budget=budget,
                finish_within_seconds=within if job.info().failure else None,
                repeat_interrupted=repeat_interrupted,
            ),
        )
