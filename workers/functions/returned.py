"""Writes what a function returned so that its type reads the same value back, or refuses it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from pydantic import AliasChoices, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo

from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.documents import Encoder, field_names
from warmfront.workers.tools.execution.values import unwrapped

_SECRETS = (Secret, SecretStr, SecretBytes)


class ReturnEncoder(Encoder):
    def __init__(self, function: str) -> None:
        super().__init__(f"what {function} returned", _unwrapped)
        self._fragile = 0
        """How many values it has met that a record's own way of writing would lose."""

    def _plain(self, value: Any, depth: int) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            self._fragile += 1  # A model would write null.
        elif isinstance(value, _SECRETS):
            raise InvalidRequest(
                f"There is a {type(value).__name__} in {self._what}, and a step's output is stored "
                "in the clear. Read the secret where it is used, or return its plain value."
            )
        return super()._plain(value, depth)

    def _counted(self, values: Iterator[Any]) -> Iterator[Any]:
        self._fragile += 1  # It can be read only once.
        return super()._counted(values)

    def _record(self, value: Any, depth: int) -> Any:
        """It is written in its own way, but for the fields that would not come back so."""
        infos: dict[str, FieldInfo] = getattr(type(value), "__pydantic_fields__", {})
        extra = (value.model_extra or {}) if isinstance(value, BaseModel) else {}
        fields, rewritten = {}, set()
        for name, one in ({n: getattr(value, n) for n in field_names(value)} | extra).items():
            info, before = infos.get(name), self.marks + self._fragile
            if info and info.exclude:
                self._require_default(value, name, info)
                continue
            key = _read_as(name, info)
            self._fragile += key != ((info and info.serialization_alias) or name)
            fields[name] = key, self._plain(one, depth + 1)
            if self.marks + self._fragile > before:
                rewritten.add(name)
        if not rewritten:
            return value
        if isinstance(value, RootModel):
            return fields["root"][1]
        own = {}
        if isinstance(value, BaseModel):
            own = value.model_dump(mode="json", by_alias=True, include=fields.keys() - rewritten)
        return {key: own.get(key, plain) for key, plain in fields.values()}

    def _require_default(self, value: Any, name: str, info: FieldInfo) -> None:
        default = info.get_default(call_default_factory=True, validated_data=vars(value))
        if getattr(value, name) != default:
            raise InvalidRequest(
                f"{type(value).__name__}.{name} has exclude=True, so it would be lost from "
                f"{self._what}. Return a model that writes this field, or leave it at its default."
            )


def _read_as(name: str, info: FieldInfo | None) -> str:
    """Its name will do where the alias is a path, since values are read by name too."""
    alias = info and info.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((one for one in choices if isinstance(one, str)), name)


def _unwrapped(value: Any) -> Any:
    """Bytes are written as text, and not as the numbers that they iterate over."""
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else unwrapped(value)
