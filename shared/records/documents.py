"""Images and PDFs inside a job's JSON. Their bytes are blobs, and a mark stands in their place."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from warmfront.shared import limits
from warmfront.shared.definitions.attachments import Attachment
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.messages import Media, media_for
from warmfront.shared.sizes import require_small
from warmfront.shared.text import well_formed

MARK = "$attachment"
FIELDS = ("name", "media_type", "size")
"""What a template or a condition can name of one."""
_BYTES_HINT = ". Bytes must be UTF-8 text: put others in an Attachment, or in Base64."
_MARK_IN_JSON = f'"{MARK}":'


class Encoder:
    """Writes values as JSON, and gathers the bytes of their attachments in `blobs`."""

    def __init__(self, what: str, unwrap: Callable[[Any], Any] = lambda value: value) -> None:
        """`unwrap` turns an object that JSON has no form for into plain containers."""
        self._what, self._unwrap = what, unwrap
        self.blobs: dict[str, bytes] = {}
        self.marks = self._bytes = self._yielded = 0

    def encode(self, value: Any) -> bytes:
        require_small(self._what, [value] if isinstance(value, str) else value, limits.INPUT_BYTES)
        try:
            data = to_json(self._plain(value, 0), inf_nan_mode="strings")
        except PydanticSerializationError as error:
            hint = _BYTES_HINT if "utf-8" in str(error) else ""
            raise InvalidRequest(f"{self._what} cannot be stored as JSON: {error}{hint}") from None
        self._require_room(len(data))
        return data

    def _require_room(self, more: int) -> None:
        limits.require_within(f"bytes in {self._what}", self._bytes + more, limits.INPUT_BYTES)

    def _plain(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return well_formed(value)
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, Attachment | Media):
            return self._marked(value)
        limits.require_within(f"levels in {self._what}", depth, limits.INPUT_DEPTH)
        if isinstance(value, BaseModel) or _is_record(value):
            return self._record(value, depth)
        value = self._unwrap(value)
        if isinstance(value, Mapping):
            if MARK in value:  # Or text from outside could pass for another job's document.
                raise InvalidRequest(f"The key {MARK!r} is reserved, and is in {self._what}.")
            return {_key(name): self._plain(one, depth + 1) for name, one in value.items()}
        if isinstance(value, Iterator):
            value = self._counted(value)
        elif not isinstance(value, list | tuple):
            return value
        return [self._plain(one, depth + 1) for one in value]

    def _record(self, value: Any, depth: int) -> Any:
        """It is written in its own way, unless it holds a document."""
        before = self.marks
        fields = {name: self._plain(getattr(value, name), depth + 1) for name in field_names(value)}
        return value if self.marks == before else fields

    def _counted(self, values: Iterator[Any]) -> Iterator[Any]:
        """A generator may never end."""
        for value in values:
            self._yielded += 1
            limits.require_within(f"values in {self._what}", self._yielded, limits.YIELDED_VALUES)
            yield value

    def _marked(self, document: Attachment | Media) -> dict[str, Any]:
        media = document if isinstance(document, Media) else media_for(document)
        if isinstance(document, Attachment) and media.ref not in self.blobs:
            self._require_room(media.size)
            self.blobs[media.ref] = document.data
            self._bytes += media.size
        self.marks += 1
        return {MARK: msgspec.to_builtins(media)}


def decode(data: str | bytes, form: Callable[[Media], Any] = lambda media: media) -> Any:
    """For JSON that an `Encoder` wrote. Each document becomes its `Media`, or `form` of that."""
    text = data if isinstance(data, str) else data.decode()
    if not has_documents(text):
        return json.loads(text)
    return json.loads(
        text,
        object_hook=lambda one: form(msgspec.convert(one[MARK], Media)) if MARK in one else one,
    )


def has_documents(text: str) -> bool:
    return _MARK_IN_JSON in text


def described(media: Media) -> dict[str, Any]:
    return {name: getattr(media, name) for name in FIELDS}


def field_names(record: Any) -> list[str]:
    if isinstance(record, BaseModel):
        return list(type(record).model_fields)
    return [field.name for field in dataclasses.fields(record)]


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _key(name: Any) -> Any:
    return well_formed(name) if isinstance(name, str) else name
