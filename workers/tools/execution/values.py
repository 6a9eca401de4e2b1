"""What a Python tool returned, as text and attachments, with nothing cut to a display form."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Iterable, Iterator, Mapping
from email.message import Message
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from warmfront.shared import limits
from warmfront.shared.definitions.attachments import Attachment, require_few
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.sizes import require_small
from warmfront.shared.text import well_formed

NO_VALUE = "The tool returned no value (None)."
WHAT = "a tool result"


def text_and_attachments(value: Any) -> tuple[str, tuple[Attachment, ...]]:
    """Raises `InvalidRequest` for a value that is too large, or that has no whole form as JSON."""
    reader = _Reader()
    require_small(WHAT, [value], 4 * limits.RESULT_CHARS)
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, Attachment) for part in parts):
        reader.attachments += (part for part in parts if isinstance(part, Attachment))
        text = "\n".join(reader.text(part) for part in parts if not isinstance(part, Attachment))
    else:
        text = reader.text(value)
    limits.require_within(f"characters in {WHAT}", len(text), limits.RESULT_CHARS)
    require_few(reader.attachments, WHAT)
    return text, tuple(reader.attachments)


class _Reader:
    def __init__(self) -> None:
        self.attachments: list[Attachment] = []
        self._chars = 0

    def text(self, value: Any) -> str:
        if value is None:
            return NO_VALUE
        plain = self._plain(value, 0)
        return plain if isinstance(plain, str) else to_json(plain, fallback=_as_text).decode()

    def _plain(self, value: Any, depth: int) -> Any:
        # Counted as it goes, since a generator may never end.
        self._chars += len(value) if isinstance(value, str) else 1
        limits.require_within(f"characters in {WHAT}", self._chars, limits.RESULT_CHARS)
        limits.require_within(f"levels in {WHAT}", depth, limits.INPUT_DEPTH)
        if value is None or isinstance(value, bool | int | float | Enum):
            return value
        if isinstance(value, str):
            return well_formed(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return self._plain(_decoded(bytes(value)), depth)
        if isinstance(value, Attachment):
            self.attachments.append(value)
            return f"[attachment {len(self.attachments)}: {value.name or value.media_type}]"
        value = unwrapped(value)
        if isinstance(value, Mapping):
            plain = {_key(name): self._plain(item, depth + 1) for name, item in value.items()}
            # JSON would write 1 and "1" as one key.
            return plain if len(set(map(str, plain))) == len(plain) else list(plain.items())
        if isinstance(value, list | tuple | set | frozenset | Iterator):
            return [self._plain(item, depth + 1) for item in value]
        return self._plain(value, depth) if isinstance(value, str | bytes) else value


def unwrapped(value: Any) -> Any:
    """Libraries' tables, arrays and rows as plain containers, each by the method that it offers."""
    if isinstance(value, dict | list):
        return value
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if isinstance(value, Message):
        return value.as_string()
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, fallback=unwrapped)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, io.TextIOBase | io.BufferedIOBase):
        return value.read(limits.RESULT_CHARS + 1)
    if hasattr(value, "reset_index"):  # pandas
        is_counted = type(value.index).__name__ == "RangeIndex"
        table = (
            value if is_counted and value.ndim == 2 else value.reset_index(allow_duplicates=True)
        )
        rows = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
        return {"columns": list(map(str, table.columns)), "rows": rows}
    if names := getattr(dtype := getattr(value, "dtype", None), "names", None):  # NumPy's records
        return iter(value) if value.ndim else {name: value[name] for name in names}
    if getattr(dtype, "kind", None) in ("M", "m"):  # Times, which tolist() would make bare numbers
        return iter(value) if value.ndim else str(value)
    for method in ("_asdict", "to_dicts", "to_pylist", "tolist", "to_dict"):
        if callable(convert := getattr(value, method, None)):
            return convert()
    if callable(getattr(value, "keys", None)) and not isinstance(value, Mapping):
        return _row(list(value.keys()), value)
    if isinstance(value, Iterable) and not isinstance(value, Mapping) and not _has_text(value):
        return iter(value)
    return value


def _row(names: list[str], row: Any) -> Any:
    """A database's row. A join may give two columns one name."""
    if isinstance(row, Iterator) or hasattr(row, "fetchall"):
        return iter(row)
    if len(set(names)) < len(names):
        cells = row.items() if hasattr(row, "items") else zip(names, row, strict=True)
        return [{name: cell} for name, cell in cells]
    return {name: row[name] for name in names}


def _decoded(data: bytes) -> str | Attachment:
    try:
        return Attachment(data) if data.startswith(b"%PDF") else data.decode()
    except UnicodeDecodeError:
        return Attachment(data, name=f"A value of {len(data):,} bytes, which is not UTF-8 text,")


def _key(name: Any) -> Any:
    if isinstance(name, str):
        return well_formed(name)
    return name.tolist() if hasattr(name, "tolist") else name


def _has_text(value: Any) -> bool:
    has_own = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    return has_own and not hasattr(value, "__len__")


def _as_text(value: Any) -> Any:
    if _has_text(value):
        return well_formed(str(value))
    shown = repr(value)
    if not (shown.startswith("<") or "..." in shown):  # Either marks a form that leaves things out.
        return well_formed(shown)
    raise InvalidRequest(
        f"A {type(value).__name__} has no form as JSON. Return text, a dict, a list, a dataclass "
        "or a Pydantic model."
    )
