"""What the providers' HTTP connections need from us."""

from __future__ import annotations

import contextlib
import re
import socket

import httpx2

from warmfront.workers.providers.base import FaultKind, ProviderFault

CONNECT_SECONDS = 10
_ABOUT_MEDIA = re.compile(r"\b(images?|pdf|document|media.type|mime.?type)\b", re.IGNORECASE)
# An open server says so in its own words, whichever protocol it speaks.
_TOO_LONG = re.compile(r"exceed_context_size|maximum (?:context|model) length")
_KINDS: dict[int, FaultKind] = {
    401: "credentials",
    402: "quota",
    403: "credentials",
    408: "transient",
    409: "transient",
    413: "too_long",
    424: "transient",
    429: "rate_limit",
    503: "overloaded",
    529: "overloaded",
}


def timeouts(stall_seconds: float) -> httpx2.Timeout:
    return httpx2.Timeout(stall_seconds, connect=min(CONNECT_SECONDS, stall_seconds))


def abort(response: httpx2.Response) -> None:
    """Wakes a thread that is blocked on this response, which closing it would not."""
    stream = response.extensions.get("network_stream")
    if stream is not None and not response.is_closed:
        with contextlib.suppress(OSError):
            stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)


def broken(provider: str, error: BaseException) -> ProviderFault:
    """It may have been billed, unless it failed before the provider could have seen it."""
    unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout)
    message = f"The connection to {provider} failed: {str(error) or type(error).__name__}"
    return ProviderFault("transient", message, billed=not unsent)


def kind_of(status: int, body: str) -> FaultKind:
    if _TOO_LONG.search(body):
        return "too_long"
    if status == 400 and _ABOUT_MEDIA.search(body):
        return "attachment"
    return _KINDS.get(status, "transient" if status >= 500 else "invalid")
