"""The routes."""

from __future__ import annotations

from collections.abc import Callable

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from warmfront.orchestrator.dashboard.guard import HEALTH_PATH
from warmfront.shared.store import Store


def create_app(store: Store, queue: str, revive: Callable[[], None]) -> Starlette:
    return Starlette(routes=[Route(HEALTH_PATH, lambda request: PlainTextResponse("ok\n"))])
