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

from warmfront.orchestrator.dashboard import formats, job, listings, overview, session
from warmfront.orchestrator.dashboard.guard import HEALTH_PATH
from warmfront.shared.errors import InvalidRequest, NotFound, StoreUnavailable
from warmfront.shared.store import Store, ledger

FOLDER = Path(__file__).parent
PROBLEMS: dict[type[Exception], tuple[int, str, str]] = {
    InvalidRequest: (400, "This address is not right", ""),
    NotFound: (404, "Not found", "Check the id. It may also have been deleted, or have expired."),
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
_templates.filters.update(formats.FILTERS, total=ledger.total)
_templates.globals.update(KINDS=overview.KINDS, time=time.time)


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

    def message(request: Request) -> Response:
        return PlainTextResponse(session.message_text(store, request.query_params))

    def output(request: Request) -> Response:
        run = request.query_params.get("run", "")
        if (outcome := next(store.runs.outcomes([run]))) is None:
            raise NotFound(f"Run {run!r} has no output.")
        return PlainTextResponse(outcome.text)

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
        page("/jobs", "jobs", listings.jobs),
        page("/jobs/{job}", "job", job.job),
        page("/jobs/{job}/steps/{index:int}", "step", job.step),
        page("/sessions", "sessions", listings.sessions),
        # A session's id is any text, "/" and ".." included, so it cannot be part of a path.
        page("/session", "session", session.session),
        Route("/find", find),
        Route("/message", message),
        Route("/output", output),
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
