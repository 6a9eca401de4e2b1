"""What becomes of a reply that calls no tool: an outcome, or a nudge to go on."""

from __future__ import annotations

import json
import re

from pydantic import BaseModel, ValidationError

from warmfront.shared.agent import Agent, schema_of
from warmfront.shared.errors import Failure
from warmfront.shared.log import Nudged
from warmfront.shared.schemas import problems_with, with_defaults
from warmfront.shared.text import shorten
from warmfront.shared.work import Outcome
from warmfront.workers.context.view import Progress

CONTINUATIONS = 3
_FENCE = re.compile(r"```(?:json)?\s*")
_CUT_OFF = (
    "[Your reply was cut off. Go on from exactly where it stopped. If you were calling a tool, "
    "the call was not made: make it again, with less input.]"
)
_UNREADABLE = "[Your reply could not be read. Give it again.]"


def conclude(progress: Progress, agent: Agent, model: type[BaseModel] | None) -> Outcome | Nudged:
    text = progress.answer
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
    if agent.output is None:
        return Outcome(text=text)

    try:
        return Outcome(text=text, json=_validated(text, agent, model))
    except (ValueError, RecursionError) as error:
        problem = shorten(str(error), 2_000)
    correction = f"[That is not valid: {problem}. Answer again, with JSON alone.]"
    if progress.steps == 0:  # The answer is an earlier attempt's, so it uses up no retry.
        return Nudged("retry", correction)
    if progress.corrections < agent.output_retries:
        return Nudged("correct", correction)
    failure = Failure("invalid_output", f"The answer does not fit its type: {problem}")
    return Outcome(text=text, failure=failure)


def _validated(text: str, agent: Agent, model: type[BaseModel] | None) -> str:
    assert agent.output is not None
    fence = None if text.lstrip().startswith(("{", "[", '"')) else _FENCE.search(text)
    value = json.JSONDecoder().raw_decode(text, fence.end())[0] if fence else json.loads(text)
    if problems := problems_with(value, schema := schema_of(agent.output)):
        raise ValueError(problems)
    canonical = json.dumps(with_defaults(value, schema), allow_nan=False)
    try:
        if model:
            model.model_validate_json(canonical)
    except ValidationError as error:
        raise ValueError("; ".join(f"{e['loc']}: {e['msg']}" for e in error.errors())) from None
    return canonical
