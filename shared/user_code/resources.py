"""The resources that a process has opened: each once, on first use, until it shuts down."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import logging
import threading
from collections import defaultdict
from concurrent.futures import Future, wait
from typing import Any

from warmfront.shared.definitions.resources import Resource
from warmfront.shared.errors import InvalidRequest

CLOSING_SECONDS = 10

logger = logging.getLogger("warmfront")


class _Holder:
    """One task both opens and closes it, as cancel scopes require, and outlives its callers."""

    def __init__(self, resource: Resource[Any]) -> None:
        self.loop = asyncio.get_running_loop()
        self.value: asyncio.Future[Any] = self.loop.create_future()
        self.closing = asyncio.Event()
        self.closed: Future[None] = Future()
        self._task = self.loop.create_task(self._hold(resource))

    async def _hold(self, resource: Resource[Any]) -> None:
        try:
            async with contextlib.asynccontextmanager(resource.generator)() as value:
                self.value.set_result(value)
                await self.closing.wait()
        except Exception as error:
            if self.value.done():
                _report(resource, error)
            else:
                self.value.set_exception(error)
        finally:
            self.closed.set_result(None)


class Resources:
    def __init__(self) -> None:
        self._locks: dict[Resource[Any], threading.Lock] = defaultdict(threading.Lock)
        self._opened: dict[Resource[Any], tuple[Any, contextlib.ExitStack]] = {}
        self._holders: dict[tuple[Resource[Any], asyncio.AbstractEventLoop], _Holder] = {}

    def get(self, resource: Resource[Any]) -> Any:
        """One that fails to open raises in its caller, and the next caller tries again."""
        if inspect.isasyncgenfunction(resource.generator):
            try:
                asyncio.get_running_loop()
            except RuntimeError:
                name = resource.generator.__name__
                raise InvalidRequest(
                    f"Resource {name!r} is async, so only an async function can use it."
                ) from None
            return self._get_async(resource)
        with self._locks[resource]:
            if resource not in self._opened:
                stack = contextlib.ExitStack()
                value = stack.enter_context(contextlib.contextmanager(resource.generator)())
                self._opened[resource] = value, stack
            return self._opened[resource][0]

    async def _get_async(self, resource: Resource[Any]) -> Any:
        # A pool works only on the loop that made it, so a spare loop opens its own.
        place = resource, asyncio.get_running_loop()
        if place not in self._holders or self._holders[place].closed.done():
            self._holders[place] = _Holder(resource)
        return await asyncio.shield(self._holders[place].value)

    def close(self) -> None:
        """Last opened, first closed."""
        while self._holders:
            _, holder = self._holders.popitem()
            if not holder.closed.done():
                holder.loop.call_soon_threadsafe(holder.closing.set)
                wait([holder.closed], CLOSING_SECONDS)
        while self._opened:
            resource, (_, stack) = self._opened.popitem()
            try:
                stack.close()
            except Exception as error:
                _report(resource, error)


def _report(resource: Resource[Any], error: Exception) -> None:
    name = resource.generator.__name__
    logger.error("Resource %r raised %s while it was closed.", name, type(error).__name__)
