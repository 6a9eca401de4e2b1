"""What becomes of a reply that calls no tool: an outcome, or a nudge to go on."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from pydantic import TypeAdapter, ValidationError

from warmfront.shared.definitions.agent import Agent, schema_of
from warmfront.shared.errors import Failure
from warmfront.shared.json_schema.mending import mended
from warmfront.shared.json_schema.validation import problems_with, with_defaults
from warmfront.shared.records.jobs import Outcome
from warmfront.shared.records.session_log import Nudged
from warmfront.shared.text import shorten
from warmfront.workers.context.view import Progress

JSON_ALONE = "Answer again, with JSON alone.]"
CONTINUATIONS = 3
REPEATS_TO_TELL, REPEATS_TO_STOP = 3, 10
CANDIDATES = 200
_FENCE = re.compile(r"(?ims)^[ \t]*```(?:json\w?)?[ \t]*\r?\n(.*?)\s*^[ \t]*```")
_OPENING = re.compile(r"[\[{]")
_CUT_OFF = (
    "[Your reply was cut off. Go on from exactly where it stopped. If you were calling a tool, "
    "the call was not made: make it again, with less input.]"
)
_UNREADABLE = "[Your reply could not be read. Give it again.]"
_EMPTY = "[Your reply was empty. Go on, and end with your whole answer.]"


def conclude(progress: Progress, agent: Agent, model: TypeAdapter[Any] | None) -> Outcome | Nudged:
    text = progress.answer
    if objection := progress.objection:
        if progress.steps == 0:  # The job was resumed.
            return Nudged("retry", f"[Your answer was not accepted: {objection.reason}]")
        if objection.kind == "retry" and progress.corrections < agent.output_retries:
            return Nudged("correct", f"[{objection.reason}\nGive your whole answer again.]")
        return Outcome(failure=objection.failure("answer"))
    if progress.stop == "refused":
        if progress.steps == 0:
            return Nudged("retry", "[Consider the request again.]")
        return Outcome(failure=Failure("refused", "The model refused to answer."))
    if progress.stop != "end":
        malformed = progress.stop == "malformed"
        if progress.continuations < CONTINUATIONS:
            return Nudged("retry", _UNREADABLE) if malformed else Nudged("continue", _CUT_OFF)
        if malformed:
            return Outcome(failure=Failure("provider", "The model's replies stayed malformed."))
        message = f"The reply was still cut off after {CONTINUATIONS} continuations."
        return Outcome(text=text, failure=Failure("truncated", f"{message} Raise max_tokens."))
    if not text.strip():
        if progress.continuations < CONTINUATIONS:
            return Nudged("retry", _EMPTY)
        return Outcome(failure=Failure("invalid_output", "The model's replies stayed empty."))
    if agent.output is None:
        return Outcome(text=text, citations=progress.citations)

    try:
        valid = _validated(text, schema_of(agent.output), model)
        return Outcome(text=text, json=valid, citations=progress.citations)
    except (ValueError, RecursionError) as error:
        problem = shorten(str(error), 2_000)
    correction = f"[That is not valid: {problem}. {JSON_ALONE}"
    if progress.steps == 0:  # The answer is an earlier attempt's, so it uses up no retry.
        return Nudged("retry", correction)
    if progress.corrections < agent.output_retries:
        return Nudged("correct", correction)
    failure = Failure("invalid_output", f"The answer does not fit its type: {problem}")
    return Outcome(text=text, failure=failure)


def canonical_answer(text: str, agent: Agent) -> str | None:
    """The JSON of a typed answer. `None` if the agent has no type, or the text does not fit it."""
    try:
        return None if agent.output is None else _validated(text, schema_of(agent.output), None)
    except (ValueError, RecursionError):
        return None


def on_repetition(progress: Progress) -> Outcome | Nudged | None:
    """For a round of calls that has just ended."""
    _, tool, times = progress.repetition
    said = f"{tool} {times} times with the same arguments and the same result"
    if times >= REPEATS_TO_STOP:
        return Outcome(failure=Failure("repeating", f"The model called {said}."))
    if times < REPEATS_TO_TELL:
        return None
    return Nudged(
        "repeat",
        f"[You have called {said}. Try something else, or say what stands in your way. "
        f"At {REPEATS_TO_STOP} times you will be stopped.]",
    )


def _validated(text: str, schema: dict[str, Any], model: TypeAdapter[Any] | None) -> str:
    """The one answer in the text that fits. Fenced JSON outranks JSON in the prose."""
    problem: ValueError | None = None
    number = _exactly if _takes_decimals(schema) else float
    for values in _candidates(text, json.JSONDecoder(strict=False, parse_float=number)):
        fitting = set()
        for value in values:
            try:
                fitting.add(_canonical(value, schema, model))
            except ValueError as error:
                problem = problem or error
        if len(fitting) > 1:
            raise ValueError(f"it holds {len(fitting)} different answers")
        if fitting:
            return fitting.pop()
        if values and problem:
            raise problem
    # Asked for a string, such as one of some labels, a model often leaves out the quotes.
    with contextlib.suppress(ValueError):
        return _canonical(text.strip(), schema, model)
    return _canonical(json.loads(text), schema, model)


def _exactly(number: str) -> float | str:
    """As text if a float would lose digits. Where only a number fits, mending makes it one."""
    return float(number) if Decimal(repr(float(number))) == Decimal(number) else number


def _takes_decimals(schema: Any) -> bool:
    """Pydantic describes a Decimal as a number or a string."""
    if isinstance(schema, list):
        types = [part.get("type") for part in schema if isinstance(part, dict)]
        return ("number" in types and "string" in types) or any(map(_takes_decimals, schema))
    return isinstance(schema, dict) and any(map(_takes_decimals, schema.values()))


def _candidates(text: str, decoder: json.JSONDecoder) -> Iterator[list[Any]]:
    for parts in ([text], _FENCE.findall(text)):
        values = []
        for part in parts:
            try:
                values.append(decoder.decode(part))
            except ValueError:
                continue
        yield values
    yield list(islice(_embedded(text, decoder), CANDIDATES))


def _embedded(text: str, decoder: json.JSONDecoder) -> Iterator[Any]:
    decode, position = decoder.raw_decode, 0
    for _ in range(CANDIDATES):
        if not (opening := _OPENING.search(text, position)):
            return
        try:
            value, position = decode(text, opening.start())
        except json.JSONDecodeError as error:
            if '"' in text[opening.start() : error.pos + 1]:
                raise  # It is broken JSON, and a part of it must not pass for the whole.
            position = opening.end()
        else:
            yield value


def _canonical(value: Any, schema: dict[str, Any], model: TypeAdapter[Any] | None) -> str:
    fields = schema.get("properties")
    is_open = schema.get("additionalProperties") or "patternProperties" in schema
    named = {*(fields or ()), *schema.get("required", ())}
    if fields and not is_open and isinstance(value, dict) and value and not value.keys() & named:
        # Where every field has a default, this would pass for an answer that says nothing.
        raise ValueError(f"it has none of the fields {', '.join(fields)}")
    if problems := problems_with(value := mended(value, schema), schema):
        raise ValueError(problems)
    canonical = json.dumps(with_defaults(value, schema), allow_nan=False)
    try:
        if model:
            model.validate_json(canonical)
    except ValidationError as error:
        raise ValueError("; ".join(f"{e['loc']}: {e['msg']}" for e in error.errors())) from None
    return canonical
