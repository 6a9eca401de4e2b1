"""Finding what a command names, and describing it for scripts."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from msgspec import structs
from pydantic_core import to_jsonable_python

from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.client.results import Result
from warmfront.orchestrator.client.session import Session
from warmfront.orchestrator.pipeline.plan import decode_pipeline
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import NotFound, did_you_mean
from warmfront.shared.records.jobs import JobSpec, run_id
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.jobs import JobRecord


def find_job(client: Client, id: str) -> Job:
    if id == "last":
        if not (newest := client.jobs(limit=1)):
            raise NotFound("There are no jobs yet.")
        id = newest[0].spec.id
    return client.job(id)


def find_session(client: Client, id: str) -> Session:
    if not (session := client.session(id=id)).exists():
        raise NotFound(f"There is no session {id!r}.")
    return session


def require_step(step: str | None, names: Collection[str]) -> None:
    if step is not None and step not in names:
        raise NotFound(f"The job has no step {step!r}.{did_you_mean(step, names)}")


def is_stopped(client: Client, record: JobRecord) -> bool:
    """Whether it is unfinished, and no worker is alive to go on with it."""
    return record.ended_at is None and not client.store.workers.live(record.queue)


def stored_definition(store: Store, job: JobSpec) -> Agent | Pipeline:
    """As it was submitted, without its functions."""

    def agent(ref: str) -> Agent:
        return Agent.model_validate_json(store.blobs.get(ref))

    if job.kind == "pipeline":
        return decode_pipeline(store.blobs.get(job.pipeline), agent).pipeline
    return agent(next(store.runs.records([run_id(job.id, 0, 0)])).spec.agent)


def record_json(client: Client, record: JobRecord) -> dict[str, Any]:
    spec = record.spec
    return {
        **{name: getattr(spec, name) for name in ("id", "name", "kind", "tenant", "session")},
        "labels": spec.labels,
        "status": record.status,
        "stopped": is_stopped(client, record),
        "created_at": record.created_at,
        "ended_at": record.ended_at,
        "due_at": spec.due and spec.due.at,
        "failure": record.failure,
        "usage": ledger.total(record.spending),
    }


def job_json(client: Client, job: Job, result: Result) -> dict[str, Any]:
    steps = {
        name: {
            "status": step.status,
            "text": step.text,
            "data": _plain(step.data),
            "citations": step.citations,
            "failure": step.failure,
            "usage": step.usage,
            **({"cascade": step.cascade} if step.cascade else {}),
        }
        for name, step in result.outputs.items()
    }
    return {
        **record_json(client, job.info()),
        "text": result.text,
        "data": _plain(result.data),
        "citations": result.citations,
        "steps": steps,
        "batches": client.store.batches.of_job(job.id),
        "approvals": [structs.asdict(approval) for approval in job.approvals()],
    }


def _plain(data: Any) -> Any:
    return to_jsonable_python(data, by_alias=True)
