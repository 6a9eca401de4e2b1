"""Passes a value through an agent's hooks, in order."""

from __future__ import annotations

import copy
import logging
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import structs
from pydantic_core import from_json, to_json

from warmfront.shared import limits
from warmfront.shared.definitions.context import RunContext, WrongDeps, context_parameter
from warmfront.shared.definitions.hooks import Block, Hook, Retry
from warmfront.shared.records.jobs import Ask
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.records.session_log import Objection
from warmfront.shared.text import shorten, well_formed

REASON_CHARS = 2_000
V = TypeVar("V", str, ToolCall)

Caller = Callable[[Callable[[], Any], float], Callable[[], Any]]
"""Runs a function, and the coroutine that it may return, for some seconds at most. What it
returns gives the value, or raises what the function raised."""

logger = logging.getLogger("warmfront")


class Verdict(NamedTuple, Generic[V]):
    value: V
    objection: Objection | None = None


def through_hooks(
    hooks: Iterable[Hook], caller: Caller, context: RunContext, value: V, *before: ToolCall
) -> Verdict[V]:
    """After a retry the rest still run, since the value is stored and one of them may redact it."""
    objection = None
    for hook in hooks:
        assert hook.function
        arguments = copy.deepcopy((*before, value))
        outcome = caller(with_context(hook.function, context, *arguments), hook.timeout_seconds)
        try:
            value = _changed(value, outcome(), arguments[-1])
        except Retry as retry:
            objection = objection or Objection("retry", hook.name, _reason(retry, "Try again."))
        except Block as block:
            return Verdict(value, Objection("block", hook.name, _reason(block, "It was blocked.")))
        except (Exception, SystemExit) as error:
            reason = failure_of(hook.name, error)
            return Verdict(value, Objection("block", hook.name, reason, failed=True))
    return Verdict(value, objection)


def screened(
    hooks: Sequence[Hook], caller: Caller, context: RunContext, ask: Ask, shared: Sequence[str] = ()
) -> tuple[Ask, list[str]]:
    """A message, and the texts that open it, after its hooks. Nothing is left of a blocked one."""
    texts = []
    for text in (*shared, ask.text):
        text, objection = through_hooks(hooks, caller, context, text)
        if objection is None and not (text.strip() or ask.media):
            objection = Objection("block", hooks[-1].name, "A hook left nothing of the message.")
        if objection:
            return Ask(text="", blocked=objection.failure("message")), []
        texts.append(text)
    names = (*ask.screened, *(hook.name for hook in hooks))
    return structs.replace(ask, text=texts[-1], screened=names), texts[:-1]


def with_context(
    function: Callable[..., Any], context: RunContext, *arguments: Any
) -> Callable[[], Any]:
    def call() -> Any:
        parameter = context_parameter(function)
        return function(parameter.value(context) if parameter else context, *arguments)

    return call


def failure_of(name: str, error: BaseException) -> str:
    """An exception's message may quote what the hook is there to keep out, so only its type."""
    is_ours = isinstance(error, _WrongType | WrongDeps)
    said = f"{name!r} failed. {error}" if is_ours else f"{name!r} raised {type(error).__name__}."
    logger.error("%s\n%s", said, "".join(traceback.format_tb(error.__traceback__)))
    return said


class _WrongType(Exception):
    pass


def _reason(error: Exception, otherwise: str) -> str:
    return shorten(well_formed(str(error)).strip(), REASON_CHARS) or otherwise


def _changed(value: str | ToolCall, returned: Any, given: Any) -> Any:
    if isinstance(returned, Block | Retry):
        raise returned
    if isinstance(value, str):
        if not isinstance(returned, str | None):
            raise _WrongType(f"It must return text or None, not {type(returned).__name__}.")
        if len(returned or "") > limits.RESULT_CHARS:
            raise _WrongType(f"It returned more than {limits.RESULT_CHARS:,} characters.")
        return value if returned is None else well_formed(str(returned))
    arguments = given.input if returned is None else getattr(returned, "input", returned)
    if not isinstance(arguments, dict):
        raise _WrongType(f"It must return arguments or None, not {type(returned).__name__}.")
    return structs.replace(value, input=from_json(to_json(arguments)))
