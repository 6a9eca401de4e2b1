"""Flower, set up for the cluster's broker."""

from __future__ import annotations

import logging
import re
from functools import cached_property
from typing import Any

from celery import Celery
from flower.app import Flower
from flower.options import default_options
from flower.urls import settings as web_settings

from warmfront.shared.celery.app import SCHEME
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.hosts import is_loopback
from warmfront.shared.settings import Settings

TASKS_KEPT = 20_000
FORGET_WORKERS_SECONDS = 600
"""Every start of a worker has a new name, so the old ones would pile up."""


class _Flower(Flower):  # type: ignore[misc]
    @cached_property
    def broker_uri_with_password(self) -> str:
        """Flower reads the queue's length with a client of its own, chosen by the scheme."""
        with self.capp.connection() as connection:
            return "redis" + str(connection.as_uri(include_password=True)).removeprefix(SCHEME)


def _fit_columns(task: Any) -> Any:
    """Flower cuts each cell at about 50 characters, and has no result for a task that failed."""
    if label := re.fullmatch(r"(job=\w+) (step=.*?) (agent=.*)", task.args or ""):
        task.kwargs, task.args = label[1], f"{label[3]} {label[2]}"
    task.result = task.result or task.exception
    return task


def credentials(settings: Settings, host: str) -> str | None:
    if settings.flower_auth is None:
        if is_loopback(host):
            return None
        raise InvalidRequest(
            f"Others can reach Flower on {host!r}. Set WARMFRONT_FLOWER_AUTH to user:password."
        )
    stated = settings.flower_auth.get_secret_value()
    if not (stated.isascii() and re.fullmatch(r"[^:]+:.+", stated)):
        raise InvalidRequest("WARMFRONT_FLOWER_AUTH must be user:password, in ASCII.")
    return stated


def create_flower(app: Celery, host: str, port: int, auth: str | None) -> Flower:
    options = default_options
    options.address, options.port = host, port
    options.basic_auth = [auth] if auth else []
    # Revoking a task would not stop its job, which the sweep would send again.
    options.read_only = True
    # The workers send events from their start.
    options.enable_events = False
    options.tasks_columns = "state,args,result,kwargs,uuid,received,runtime,name,worker"
    options.format_task = _fit_columns
    options.max_tasks = TASKS_KEPT
    options.purge_offline_workers = FORGET_WORKERS_SECONDS
    logging.getLogger("tornado.access").setLevel(logging.ERROR)
    return _Flower(capp=app, options=options, **web_settings)
