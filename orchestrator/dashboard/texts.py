"""The whole of each text that a page may show only the ends of."""

from __future__ import annotations

from warmfront.orchestrator.dashboard import formats
from warmfront.orchestrator.dashboard.paging import Query
from warmfront.shared.errors import NotFound
from warmfront.shared.records.jobs import Outcome
from warmfront.shared.store import Store


def output(store: Store, query: Query) -> str:
    """Of a run, or of a step that has its own: a debate's transcript, or a failure."""
    if "step" in query:
        state = store.jobs.steps(query.get("job", "")).get(query["step"])
        if not (state and (state.failure or state.transcript)):
            raise NotFound(f"Step {query['step']!r} has no output of its own.")
        return state.failure.message if state.failure else state.transcript
    run = query.get("run", "")
    if (outcome := next(store.runs.outcomes([run]))) is None:
        raise NotFound(f"Run {run!r} has no output.")
    return outcome.failure.message if outcome.failure else answer(outcome)


def answer(outcome: Outcome) -> str:
    """The `text` of what a function returned is only its start."""
    if outcome.skipped:
        return "Skipped: its condition was false."
    return outcome.json if outcome.returned and outcome.json else outcome.text


def task(store: Store, query: Query) -> str:
    name = query.get("run", "")
    if (run := next(store.runs.records([name]), None)) is None:
        raise NotFound(f"There is no run {name!r}.")
    shared = (store.blobs.get(ref).decode() for ref in run.spec.ask.shared)
    return "\n\n".join([*shared, run.spec.ask.text])


def approval(store: Store, query: Query) -> str:
    for pending in store.jobs.approvals(query.get("job", "")):
        if pending.id == query.get("id"):
            return formats.as_json(pending.arguments) if pending.tool else pending.task
    raise NotFound("This approval is not pending.")
