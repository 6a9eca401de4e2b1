"""Turns a job's JSON into the types that a function's parameters are annotated with."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from cachetools import LRUCache, cached
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from warmfront.shared.definitions.attachments import Attachment
from warmfront.shared.definitions.context import RunContext, context_parameter
from warmfront.shared.definitions.functions import Function, annotations_of
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records import documents
from warmfront.shared.records.calls import FunctionCall
from warmfront.shared.records.messages import Media

SHOWN_PROBLEMS = 5


class Signature:
    def __init__(self, function: Function) -> None:
        assert function.function
        self.function, self._callable = function, function.function
        self._context = context_parameter(function.function)
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        for name, annotation in annotations_of(function.function).items():
            # JSON cannot become such a type, so the function gets it as it is.
            with contextlib.suppress(PydanticUserError):
                if name in function.parameters:
                    self._adapters[name] = TypeAdapter(annotation)

    def bind(
        self,
        call: FunctionCall,
        index: int,
        item: str,
        context: Callable[[], RunContext],
        load_blob: Callable[[str], bytes],
    ) -> Callable[[], Any]:
        """Each call gets values of its own. Raises `InvalidRequest` if one does not fit."""

        def attachment(media: Media) -> Attachment:
            return Attachment(load_blob(media.ref), name=media.name)

        place = {"item": item, "index": str(index)}
        given = call.arguments | {name: place[what] for name, what in call.per_item.items()}
        arguments = {}
        for name, text in given.items():
            try:
                arguments[name] = self._typed(name, text, attachment, has_gaps=name in call.lists)
            except ValidationError as error:
                raise InvalidRequest(
                    f"The arguments do not fit {self.function.name}. {problems_in(error, name)}"
                ) from None
        if self._context:
            arguments[self._context.name] = self._context.value(context())
        return lambda: self._callable(**arguments)

    def _typed(
        self, name: str, text: str, attachment: Callable[[Media], Attachment], *, has_gaps: bool
    ) -> Any:
        """`None` stands for what is missing, and is let through whatever the type."""
        adapter, has_documents = self._adapters.get(name), documents.has_documents(text)
        if adapter and not (has_gaps or has_documents or text == "null"):
            return adapter.validate_json(text, by_name=True)
        value = documents.decode(text, attachment)
        if adapter is None or value is None:
            return value
        present = [one for one in value if one is not None] if has_gaps else value
        if has_documents:
            typed = adapter.validate_python(present, by_name=True)
        else:
            typed = adapter.validate_json(to_json(present), by_name=True)
        if not (has_gaps and isinstance(typed, list) and len(present) < len(value)):
            return typed
        remaining = iter(typed)
        return [None if one is None else next(remaining) for one in value]


@cached(LRUCache(256), key=id, lock=threading.Lock())
def signature_of(function: Function) -> Signature:
    """Keyed by identity, which is safe while the signature holds its function."""
    return Signature(function)


def problems_in(error: ValidationError, *root: str) -> str:
    """Without the values, which Pydantic's own message quotes."""
    problems = error.errors()[:SHOWN_PROBLEMS]
    said = (f"{'.'.join(map(str, (*root, *e['loc'])))}: {e['msg']}" for e in problems)
    return "; ".join(one.removeprefix(": ") for one in said)
