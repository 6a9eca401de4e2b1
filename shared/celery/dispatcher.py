"""The sending of tasks and waves. Tasks carry ids, and are sent by name."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from celery import Celery, Signature, chord
from kombu.exceptions import OperationalError
from redis import RedisError

from warmfront.shared.store.connection import Ticket

RUN, ADVANCE, RUN_DUE = "warmfront.run", "warmfront.advance", "warmfront.run_due"
TASK_NAMES = {"run": RUN, "advance": ADVANCE}

logger = logging.getLogger("warmfront")


class RunFailed(Exception):
    """Shows a run's failure in Flower. It is stored already, and its wave goes on."""


class Dispatcher:
    """Sends tickets as tasks. One that fails is only logged, since the sweep sends it again."""

    def __init__(self, app: Celery) -> None:
        self._app = app

    def send(self, tickets: Sequence[Ticket]) -> None:
        try:
            for ticket in tickets:
                self._app.send_task(TASK_NAMES[ticket.kind], (ticket.id,), **_options(ticket))
        except (OperationalError, RedisError) as error:
            logger.warning("A task was not sent, and will be sent again: %s", error)

    def send_wave(self, job: str, tickets: Sequence[Ticket]) -> None:
        """The runs as a chord, whose callback advances the job."""
        runs = [ticket for ticket in tickets if ticket.kind == "run"]
        if not runs:
            return self.send(tickets)
        header = [self._signature(ticket, in_chord=True) for ticket in runs]
        callback = self._signature(
            runs[0]._replace(kind="advance", id=job, label=f"job={job}", delay_seconds=0)
        )
        try:
            chord(header, callback, app=self._app).apply_async()
        except (OperationalError, RedisError) as error:
            logger.warning("A wave was not sent, and will be sent again: %s", error)

    def _signature(self, ticket: Ticket, **kwargs: Any) -> Signature[Any]:
        name, options = TASK_NAMES[ticket.kind], _options(ticket)
        return Signature(name, (ticket.id,), kwargs, options, immutable=True, app=self._app)


def _options(ticket: Ticket) -> dict[str, Any]:
    options = {
        "queue": ticket.queue,
        "argsrepr": ticket.label,
        "ignore_result": True,
        "headers": {"queued_ms": ticket.queued_ms},
    }
    return {**options, "countdown": ticket.delay_seconds} if ticket.delay_seconds else options
