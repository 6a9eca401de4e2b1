"""The logs of a long-running process, as text or as JSON lines."""

from __future__ import annotations

import json
import logging
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal

FIELDS = ("job", "session", "step", "agent", "tokens", "usd")

_ids: ContextVar[Mapping[str, str]] = ContextVar("warmfront_log_ids")


@contextmanager
def logging_ids(**ids: str) -> Iterator[None]:
    """Every JSON line logged inside carries these, whichever library logs it."""
    token = _ids.set(ids)
    try:
        yield
    finally:
        _ids.reset(token)


class _Text(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        # An exception's message may quote a prompt, so only its frames and its type are shown.
        kind, _, frames = ei
        return "".join(traceback.format_tb(frames)) + getattr(kind, "__name__", "")


class _Json(_Text):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_ids.get({}),
            **{name: getattr(record, name) for name in FIELDS if hasattr(record, name)},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure_logging(log_format: Literal["text", "json"]) -> None:
    """Other libraries log from WARNING up, since below that they may print whole requests."""
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_Json() if log_format == "json" else text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("warmfront").setLevel(logging.INFO)
    logging.captureWarnings(True)
