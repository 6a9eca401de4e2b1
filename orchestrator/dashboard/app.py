"""The routes, all of which only read, and the pages that explain an error."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from warmfront.orchestrator.dashboard import (
    formats,
    job,
    listings,
    overview,
    prompt,
    session,
    spending,
    texts,
)
from warmfront.orchestrator.dashboard.guard import HEALTH_PATH
from warmfront.orchestrator.dashboard.paging import Query
from warmfront.orchestrator.dashboard.trace import why_edited
from warmfront.shared.errors import ArchiveUnavailable, InvalidRequest, NotFound, StoreUnavailable
from warmfront.shared.store import Store, ledger

FOLDER = Path(__file__).parent
PROBLEMS: dict[type[Exception], tuple[int, str, str]] = {
    InvalidRequest: (400, "This address is not right", ""),
    NotFound: (404, "Not found", "Check the id. It may also have been deleted, or have expired."),
    ArchiveUnavailable: (503, "The archive is unavailable", "Live work goes on meanwhile."),
    StoreUnavailable: (503, "Redis is unavailable", "This page comes back as soon as Redis does."),
}

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    formats.FILTERS, total=ledger.total, why_edited=why_edited, answer=texts.answer
)
_templates.globals.update(KINDS=overview.KINDS, PAYERS=spending.PAYERS, time=time.time)


def create_app(store: Store, queue: str, revive: Callable[[], None]) -> Starlette:
    """`revive` is called when Redis cannot be reached."""

    def page(path: str, template: str, read: Callable[..., dict[str, Any]], **fixed: Any) -> Route:
        def show(request: Request) -> Response:
            found = read(store, request.query_params, **request.path_params, **fixed)
            return _render(request, template, found)

        return Route(path, show)

    def find(request: Request) -> Response:
        name = request.query_params.get("id", "").strip()
        if jobs := store.jobs.records([name]):
            return RedirectResponse(f"/jobs/{jobs[0].spec.id}", 303)
        if store.sessions.exists(name):
            return RedirectResponse(f"/session?{urlencode({'id': name})}", 303)
        raise NotFound(f"No job or session has the id {name!r}.")

    def text(path: str, read: Callable[[Store, Query], str]) -> Route:
        return Route(path, lambda request: PlainTextResponse(read(store, request.query_params)))

    def explain(request: Request, error: Exception) -> Response:
        if isinstance(error, StoreUnavailable):
            revive()
        if isinstance(error, HTTPException):
            status, title, hint = error.status_code, error.detail, ""
            said = "There is no such page." if status == 404 else "The dashboard only reads."
        else:
            status, title, hint = next(p for kind, p in PROBLEMS.items() if isinstance(error, kind))
            said = str(error)
        return _render(request, "error", {"title": title, "said": said, "hint": hint}, status)

    routes = [
        page("/", "overview", overview.overview, queue=queue),
        page("/spending", "spending", spending.spending),
        page("/jobs", "jobs", listings.jobs),
        page("/jobs/{job}", "job", job.job),
        page("/jobs/{job}/steps/{index:int}", "step", job.step),
        page("/sessions", "sessions", listings.sessions),
        # A session's id is any text, "/" and ".." included, so it cannot be part of a path.
        page("/session", "session", session.session),
        page("/prompt", "prompt", prompt.prompt),
        Route("/find", find),
        text("/message", session.message_text),
        text("/prompt.txt", prompt.prompt_text),
        text("/output", texts.output),
        text("/task", texts.task),
        text("/approval", texts.approval),
        Route(HEALTH_PATH, _health),
        Mount("/static", StaticFiles(directory=FOLDER / "static")),
    ]
    handlers: dict[Any, Any] = dict.fromkeys([*PROBLEMS, HTTPException], explain)
    return Starlette(routes=routes, exception_handlers=handlers)


async def _health(request: Request) -> Response:
    """Says nothing of Redis: during an outage the dashboard stays up, to report it."""
    return PlainTextResponse("ok\n")


def _render(request: Request, template: str, found: dict[str, Any], status: int = 200) -> Response:
    def link(**changes: object) -> str:
        """This page with other parameters. `None` or an empty text removes one."""
        merged = {**request.query_params, **changes}
        return "?" + urlencode({name: value for name, value in merged.items() if value})

    shared = {"link": link, "query": request.query_params}
    return HTMLResponse(_templates.get_template(f"{template}.html").render(found | shared), status)
