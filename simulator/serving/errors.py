"""Errors that go back to the client. Each provider's API puts them in its own wire form."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        headers: Mapping[str, str] | None = None,
        details: Any = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.headers = headers or {}
        self.details = details


class Rejection(ApiError):
    """A 400 that the request earned, as opposed to one that a `Fault` asked for."""

    def __init__(self, message: str) -> None:
        super().__init__(400, message)


@contextmanager
def rejecting_malformed() -> Iterator[None]:
    """Turn a missing field or a wrong type, met while reading a request, into a 400."""
    try:
        yield
    except KeyError as error:
        raise Rejection(f"{error.args[0]}: Field required") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise Rejection(f"Malformed request: {error}") from error
