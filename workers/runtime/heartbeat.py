"""Keeps a worker's leases, reservations and deliveries alive, and passes cancellations on."""

from __future__ import annotations

import os
import socket
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from warmfront.shared.store import Store
from warmfront.shared.store.workers import Holdings
from warmfront.workers.agent.cancellation import Control, LeaseLost


class Heartbeat:
    def __init__(self, store: Store, queue: str, *, private: bool) -> None:
        self.name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self.deliveries: Callable[[], Sequence[str]] = tuple
        """The broker's tags for the tasks that this worker has taken."""
        self._store = store
        self._queue = queue
        self._private = private
        self._controls: set[Control] = set()
        self._changed = threading.Condition()

    @property
    def load(self) -> int:
        """How many runs and chores the worker has in hand."""
        return len(self._controls)

    @contextmanager
    def holding(self, control: Control) -> Iterator[Control]:
        with self._changed:
            self._controls.add(control)
        try:
            yield control
        finally:
            with self._changed:
                self._controls.discard(control)
                self._changed.notify_all()

    def renew(self, slots: int) -> None:
        controls = self._snapshot()
        leased = [(control.lease, control) for control in controls if control.lease]
        held = Holdings(
            leases={lease.token: lease.run.id for lease, _ in leased},
            reservations=[one for control in controls for one in tuple(control.reservations)],
            leads={name: lease.token for lease, control in leased for name in control.leads},
            advancing=[control.advancing for control in controls if control.advancing],
            deliveries=self.deliveries(),
            slots=slots,
        )
        lost = self._store.workers.renew(self._queue, self.name, held, private=self._private)
        for lease, control in leased:
            if lease.token in lost:
                control.interrupt(LeaseLost())

    def wait_until_idle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._controls, seconds)

    def interrupt_all(self, reason: Callable[[], Exception]) -> None:
        for control in self._snapshot():
            control.interrupt(reason())

    def _snapshot(self) -> list[Control]:
        with self._changed:
            return list(self._controls)
