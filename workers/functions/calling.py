"""Calls a step's function, or a condition's, on a thread that can be left behind."""

from __future__ import annotations

import inspect
import json
import logging
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from warmfront.shared.definitions.agent import adapter_of, schema_of
from warmfront.shared.definitions.context import RunContext
from warmfront.shared.errors import Failure, InvalidRequest, JobFailed
from warmfront.shared.json_schema.validation import problems_with, with_defaults
from warmfront.shared.records import documents
from warmfront.shared.records.calls import FunctionCall
from warmfront.shared.records.jobs import Ask, JobSpec, Outcome, RunSpec
from warmfront.shared.redaction import Redactor
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op, unpack
from warmfront.shared.store.runs import Assignment, Lease
from warmfront.shared.text import shorten
from warmfront.shared.user_code.event_loops import AsyncCall
from warmfront.shared.user_code.resources import Resources
from warmfront.workers.agent.cancellation import Control, Halt, LeaseLost, Pause
from warmfront.workers.functions.arguments import problems_in, signature_of
from warmfront.workers.functions.registry import FunctionSource, StepCode
from warmfront.workers.functions.returned import ReturnEncoder
from warmfront.workers.runtime.contexts import Contexts
from warmfront.workers.runtime.threads import POOL
from warmfront.workers.tools.execution.invocation import StuckCalls

CONDITION_SECONDS = 60
ERROR_CHARS = 2_000
PREVIEW_CHARS = 4_000
T = TypeVar("T")

logger = logging.getLogger("warmfront")


@dataclass(frozen=True)
class StepFunctions:
    source: FunctionSource
    store: Store
    resources: Resources
    stuck_calls: StuckCalls
    redactor: Redactor

    def run(self, lease: Lease, control: Control) -> tuple[Outcome, list[Op]]:
        """Its outcome, and the operations that store the documents in it."""
        run, blobs = lease.run, self.store.blobs
        call = unpack(blobs.get(run.function), FunctionCall)
        code = self.source.find(lease.assignment.job, call)
        caller = _Caller(self, lease.assignment, call, code, control)
        bound = caller.bind(run.item or 0, run.ask.text)
        if control.is_draining():
            raise Pause("handover", 0)
        if not (call.idempotent and code.may_repeat):
            _begin_once(self.store, lease, code.function.name)
        encoder = ReturnEncoder(code.function.name)
        text = caller.call(bound, partial(_encoded, encoder))
        if call.output is not None and not encoder.marks:
            text = _validated(text, call.output, code)
        preview = json.loads(text) if text.startswith('"') else text
        outcome = Outcome(text=shorten(preview, PREVIEW_CHARS), json=text, returned=True)
        return outcome, [blobs.hold(run.owner, data)[1] for data in encoder.blobs.values()]

    def evaluate(
        self, job: JobSpec, call: FunctionCall, items: Iterable[tuple[int, str]]
    ) -> Iterator[bool | Failure]:
        """A condition's verdict on each item. It has no run, and may be called more than once."""
        place = RunSpec(
            id=f"{job.id}.{call.step}.{call.field}",
            job=job.id,
            step=call.step,
            session="",
            agent="",
            agent_name="",
            code=(),
            ask=Ask(text=""),
        )
        try:
            code = self.source.find(job, call)
            caller = _Caller(self, Assignment(place, job, {}), call, code, Control())
            for index, item in items:
                yield caller.verdict(index, item)
        except Halt as halt:
            raise JobFailed(halt.failure) from None


def _begin_once(store: Store, lease: Lease, name: str) -> None:
    state = store.runs.begin_call(lease)
    if state == "lost":
        raise LeaseLost
    if state == "interrupted":
        message = (
            f"Its worker stopped while {name} was running, so it may or may not have taken effect. "
            "To call it again, resume with repeat_interrupted=True, or --repeat-interrupted."
        )
        raise Halt(Failure("interrupted", message))


def _encoded(encoder: documents.Encoder, value: Any) -> str:
    try:
        return encoder.encode(value).decode()
    except InvalidRequest as error:
        raise _unfit(str(error)) from None


def _unfit(message: str) -> Halt:
    """The function has finished, so it is not retried."""
    return Halt(Failure("invalid_output", shorten(message, ERROR_CHARS), {"returned": True}))


def _validated(text: str, schema: dict[str, Any], code: StepCode) -> str:
    adapter = adapter_of(code.output_type)
    try:
        if adapter and schema_of(code.output_type) == schema:
            typed = adapter.validate_json(text, by_name=True)
            return _encoded(ReturnEncoder(code.function.name), typed)
        if not (problems := problems_with(value := json.loads(text), schema)):
            return json.dumps(with_defaults(value, schema), ensure_ascii=False)
    except ValidationError as error:
        problems = problems_in(error)
    raise _unfit(f"What {code.function.name} returned does not fit the step's output. {problems}")


@dataclass(frozen=True)
class _Caller:
    worker: StepFunctions
    assignment: Assignment
    stored: FunctionCall
    code: StepCode
    control: Control

    def bind(self, index: int, item: str) -> Callable[[], Any]:
        if refusal := self.worker.stuck_calls.refusal(self.code.function.name):
            raise Halt(Failure("timeout", refusal))
        signature, load = signature_of(self.code.function), self.worker.store.blobs.get
        return signature.bind(self.stored, index, item, partial(self._context, index, item), load)

    def verdict(self, index: int, item: str) -> bool | Failure:
        """A time-out fails the whole step, since the wave would wait as long for every item."""
        try:
            return self.call(self.bind(index, item), bool, CONDITION_SECONDS)
        except (Halt, InvalidRequest) as error:
            failure = getattr(error, "failure", None) or Failure("configuration", str(error))
        if failure.kind != "timeout":
            return failure
        where = f"Item {index}: " if self.stored.per_item else ""
        raise Halt(Failure("timeout", where + failure.message))

    def _context(self, index: int, item: str) -> RunContext:
        worker, version = self.worker, self.assignment.run.ask.version
        contexts = Contexts(self.assignment, worker.store.blobs, worker.resources)
        # A run stays with its item if a resume moves that. A condition has no run for each item.
        place = "" if self.assignment.run.function else str(index)
        return replace(contexts.for_call(place, item, str(version)), session_id="", agent="")

    def call(
        self, function: Callable[[], Any], then: Callable[[Any], T], seconds: float | None = None
    ) -> T:
        """`then` runs on its thread too, since reading a value may run the user's code."""
        awaited: list[AsyncCall] = []
        name, gave_up = self.code.function.name, threading.Event()

        def run() -> T:
            if inspect.iscoroutine(value := function()):
                awaited.append(POOL.loops.start(value))
                if gave_up.is_set():
                    awaited[0].cancel()
                value = awaited[0].result()
            return then(value)

        future = POOL.submit(run)
        try:
            self.control.wait([future], seconds)
            while not (future.done() or seconds):
                self.control.wait([future])
        finally:
            if not future.done():
                gave_up.set()
                for coroutine in awaited:
                    coroutine.cancel()
                self.worker.stuck_calls.add(name, future)
        if gave_up.is_set():
            raise Halt(Failure("timeout", f"{name} did not return within {seconds:g} s."))
        if error := future.exception():
            raise error if isinstance(error, Halt) else Halt(self._failure(error))
        return future.result()

    def _failure(self, error: BaseException) -> Failure:
        name, said = self.code.function.name, type(error).__name__
        # Its message may quote a customer's data, so the log gets only its type and its frames.
        logger.warning(
            "%s raised %s\n%s", name, said, "".join(traceback.format_tb(error.__traceback__))
        )
        said = self.worker.redactor.exception(error, ERROR_CHARS)
        return Failure("function", shorten(f"{name} raised {said}", ERROR_CHARS))
