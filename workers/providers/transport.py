"""What both SDKs' HTTP connections need from us."""

from __future__ import annotations

import contextlib
import socket

import httpx2

CONNECT_SECONDS = 10


def timeouts(stall_seconds: float) -> httpx2.Timeout:
    return httpx2.Timeout(stall_seconds, connect=min(CONNECT_SECONDS, stall_seconds))


def abort(response: httpx2.Response) -> None:
    """Wakes a thread that is blocked on this response, which closing it would not."""
    stream = response.extensions.get("network_stream")
    if stream is not None and not response.is_closed:
        with contextlib.suppress(OSError):
            stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)


def never_arrived(error: BaseException | None) -> bool:
    """Whether the request failed before the provider could have seen it."""
    unsent = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout
    return isinstance(error, unsent)
