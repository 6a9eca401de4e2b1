"""What a job produced, and what it cost."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal

from msgspec import structs
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from warmfront.orchestrator.graph.order import has_ended, was_left_out
from warmfront.orchestrator.graph.templates import as_text
from warmfront.orchestrator.pipeline.kinds import KINDS
from warmfront.orchestrator.pipeline.plan import members_of_loops
from warmfront.orchestrator.pipeline.state import NOT_STARTED, settled
from warmfront.orchestrator.pipeline.values import outcomes_of, value_of
from warmfront.shared.definitions.agent import Agent, Output, adapter_of
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import Failure, InvalidRequest
from warmfront.shared.records.cascade import Cascade
from warmfront.shared.records.documents import described, has_documents
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import JobStatus, Outcome, StepState, StepStatus
from warmfront.shared.records.messages import Citation
from warmfront.shared.records.usage import Usage
from warmfront.shared.store import Store, ledger
from warmfront.shared.store.jobs import JobRecord


@dataclass(frozen=True)
class Item:
    """One item of a map, or one turn of a debate."""

    text: str = ""
    data: Any = None
    failure: Failure | None = None
    status: Literal["pending", "succeeded", "failed", "skipped"] = "succeeded"
    citations: list[Citation] = field(default_factory=list, repr=False)
    model: str | None = None
    """The one that answered."""


@dataclass(frozen=True)
class StepResult:
    status: StepStatus
    usage: Usage
    text: str = ""
    data: Any = None
    """The typed result: an instance of the model, or plain JSON. For a map, a list."""
    failure: Failure | None = None
    items: list[Item] = field(default_factory=list, repr=False)
    rounds: int = 0
    """Of a loop, how many it has begun. Of a step in one, the round that this output is from."""
    ended_by: Literal["until", "max_rounds"] | None = None
    citations: list[Citation] = field(default_factory=list, repr=False)
    cascade: Cascade | None = None
    """How the step's `cheaper_model` has fared."""
    is_text: bool = field(default=False, repr=False)
    """Whether its output is `text`, and not `data`, which may be `None`."""


@dataclass(frozen=True)
class Result(Generic[Output]):
    job_id: str
    status: JobStatus
    text: str
    """The agent's answer, or that of a pipeline's last step that was not skipped. So is `data`."""
    data: Output
    usage: Usage
    outputs: dict[str, StepResult] = field(repr=False)
    failure: Failure | None = None
    citations: list[Citation] = field(default_factory=list, repr=False)
    """The sources that the provider names for the answer: web pages, and attached PDFs."""


@dataclass(frozen=True)
class Report:
    """Where a job's dollars went. `usage` has the shares and the cost without caching."""

    usage: Usage
    by_step: dict[str, Usage]
    by_kind: dict[str, Usage]
    breaks: list[Event]


def read_report(store: Store, record: JobRecord) -> Report:
    spent = record.spending
    breaks = store.jobs.breaks(record.spec.id)
    return Report(ledger.total(spent), ledger.by_name(spent), ledger.by_kind(spent), breaks)


def read_result(store: Store, record: JobRecord, definition: Agent | Pipeline | None) -> Result:
    models = output_types(definition)
    job, spent = record.spec, ledger.by_name(record.spending)
    states = {job.name: StepState(index=0, status="running", runs=1)}
    if job.kind == "pipeline":
        states = store.jobs.steps(job.id)
    outputs = {
        name: _step_result(store, record, state, spent.get(name, Usage()), models.get(name))
        for name, state in states.items()
    }
    taken = (outputs[name] for name, state in reversed(states.items()) if not was_left_out(state))
    if any(state.kind == "loop" for state in states.values()):
        for loop, members in members_of_loops(store.blobs.get(job.pipeline)).items():
            outputs[loop] = _loop_result(outputs[loop], {name: outputs[name] for name in members})
    last = next(taken, StepResult("pending", Usage()))
    usage = ledger.total(record.spending)
    return Result(
        job.id, record.status, last.text, last.data, usage, outputs, record.failure, last.citations
    )


def _step_result(
    store: Store, record: JobRecord, state: StepState, usage: Usage, model: TypeAdapter[Any] | None
) -> StepResult:
    outcomes = [] if state.status == "skipped" else list(outcomes_of(store, record.spec.id, state))
    kind, is_over = KINDS[state.kind], record.ended_at is not None or has_ended(state)
    # A wave that was cancelled, or is still going, has not been collected.
    if state.status == "running" and (all(outcomes) or is_over):
        tolerated = state.tolerated if all(outcomes) else 0
        state = settled(structs.replace(state, tolerated=tolerated), outcomes)
        if state.status == "running" and record.failure:
            state = structs.replace(state, status="failed", failure=record.failure)
    status = "pending" if state.status == "waiting" and is_over else state.status
    # Of a sequence, only the run that completes it has the step's type.
    untyped = len(outcomes) - (status == "succeeded") if kind.is_sequential else 0
    items = [
        item_of(one, None if n < untyped else model, is_over) for n, one in enumerate(outcomes)
    ]
    result = StepResult(
        status, usage, failure=state.failure, rounds=state.round, ended_by=state.ended_by
    )
    if status == "skipped":
        return result
    if kind.has_items:
        text = as_text([value_of(outcome, described) for outcome in outcomes])
        values = list(map(_value, outcomes, items))
        cited = [citation for item in items for citation in item.citations]
        return replace(
            result, text=text, data=values, items=items, citations=cited, cascade=state.cascade
        )
    last = items[-1] if len(items) > untyped else Item()
    text, data = (state.transcript, None) if state.transcript else (last.text, last.data)
    shown = items if kind.is_sequential else []
    is_typed = any(one and one.json is not None for one in outcomes[-1:])
    is_text = status == "succeeded" and not is_typed
    return replace(
        result, text=text, data=data, items=shown, citations=last.citations, is_text=is_text
    )


def _value(outcome: Outcome | None, item: Item) -> Any:
    if outcome is None or item.status != "succeeded":
        return None
    return item.text if outcome.json is None else item.data


def _loop_result(loop: StepResult, members: dict[str, StepResult]) -> StepResult:
    if loop.status != "succeeded":
        return loop
    values = {name: one.text if one.is_text else one.data for name, one in members.items()}
    data = {**values, "rounds": loop.rounds, "ended_by": loop.ended_by}
    return replace(loop, text=as_text(to_jsonable_python(data)), data=data)


def item_of(outcome: Outcome | None, model: TypeAdapter[Any] | None, is_over: bool = True) -> Item:
    if outcome is None:
        return Item(failure=NOT_STARTED, status="failed") if is_over else Item(status="pending")
    if outcome.failure:
        return Item(outcome.text, None, outcome.failure, "failed")
    cited = list(outcome.citations)
    if outcome.json is None:
        plain = Item(outcome.text, citations=cited, model=outcome.model or None)
        return replace(plain, status="skipped") if outcome.skipped else plain
    try:
        is_typed = model and not (outcome.returned and has_documents(outcome.json))
        data = (
            model.validate_json(outcome.json, by_name=outcome.returned or None)
            if model and is_typed
            else value_of(outcome, described)
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidRequest(
            f"A stored answer does not fit {error.title}: {problem['loc']}: {problem['msg']}. "
            "The worker did not have this model. client.job(id) reads the answers as plain JSON."
        ) from None
    text = as_text(value_of(outcome, described)) if outcome.returned else outcome.text
    return Item(text, data, citations=cited, model=outcome.model or None)


def output_types(definition: Agent | Pipeline | None) -> dict[str, TypeAdapter[Any] | None]:
    if isinstance(definition, Pipeline):
        outputs = {step.name: step.output_type for step in definition.all_steps}
    else:
        outputs = {definition.name: definition.output} if definition else {}
    return {name: adapter_of(output) for name, output in outputs.items()}
