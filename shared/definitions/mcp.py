"""An MCP server, as a worker declares it. Its command and secrets stay on the worker."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import ConfigDict, Field, model_validator

from warmfront.shared.definitions.base import Definition, Name, Seconds
from warmfront.shared.definitions.tools import Trust
from warmfront.shared.redaction import without


class McpServer(Definition):
    """Give a `command` to start it and talk over stdio, or a `url` for streamable HTTP."""

    model_config = ConfigDict(hide_input_in_errors=True)

    name: Name
    command: str | None = Field(default=None, repr=False)
    args: tuple[str, ...] = Field(default=(), repr=False)
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """Of the worker's own variables it gets only HOME, LOGNAME, PATH, SHELL, TERM and USER."""
    cwd: str | Path | None = None
    url: str | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)

    connect_seconds: Seconds = 30
    """To start, connect and list its tools."""
    timeout_seconds: Seconds = 120
    """For one call."""
    refresh_seconds: Seconds = 300
    """How long a list of tools is believed, unless the server announces a change."""
    approval: bool | Literal["writes"] | tuple[str, ...] = False
    """Which calls wait for a person: all, those not marked read-only, or names and patterns."""
    trust: Trust = "guest"
    """The least trust that the sender needs."""

    def __init__(self, name: str | None = None, **fields: Any) -> None:
        super().__init__(**{"name": name, **fields})

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs either a command or a url")
        if self.url and (self.args or self.env or self.cwd):
            raise ValueError("args, env and cwd go with a command, not a url")
        if self.command and self.headers:
            raise ValueError("headers go with a url, not a command")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("the url must begin with http:// or https://")
        for header, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the value of header {header!r} must be printable ASCII")
        return self

    def needs_approval(self, *names: str, read_only: bool) -> bool:
        """For a tool that goes by any of these names."""
        if isinstance(self.approval, tuple):
            return any(fnmatchcase(name, pattern) for name in names for pattern in self.approval)
        return not read_only if self.approval == "writes" else self.approval

    def redact(self, text: str) -> str:
        """The text without the URL, or the values of headers and variables."""
        url = urlsplit(self.url or "")
        secrets = [self.url or "", url.password or "", *self.env.values(), *self.headers.values()]
        secrets += [value for _, value in parse_qsl(url.query)]
        secrets += [value.rpartition(" ")[2] for value in self.headers.values()]
        return without(secrets, text)
