"""The threads on which async callers' blocking work is done."""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import ParamSpec, TypeVar

THREADS = 16
"""They are our own, so that an outage of Redis cannot use up the event loop's."""
P = ParamSpec("P")
R = TypeVar("R")


@cache
def _executor(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "warmfront-client")


def start(function: Callable[P, R], /, *arguments: P.args, **keywords: P.kwargs) -> Future[R]:
    context = contextvars.copy_context()
    return _executor(os.getpid()).submit(lambda: context.run(function, *arguments, **keywords))


async def in_thread(function: Callable[P, R], /, *arguments: P.args, **keywords: P.kwargs) -> R:
    return await asyncio.wrap_future(start(function, *arguments, **keywords))
