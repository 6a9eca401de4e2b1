"""Celery's Redis broker and backend, adjusted to outlive a restart of Redis."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import redis
from celery.backends.redis import RedisBackend
from kombu.transport import redis as kombu_redis


class QoS(kombu_redis.QoS):
    # Tasks outlive a dropped connection, so putting them back would duplicate them.
    restore_at_shutdown = False


class Channel(kombu_redis.Channel):
    QoS = QoS

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        # A running task acknowledges through its old channel, whose connection is gone by then.
        known: dict[bool, dict[str, Any]] = self.__dict__.setdefault("_known_params", {})
        if asynchronous not in known:
            known[asynchronous] = super()._connparams(asynchronous)  # type: ignore[misc]
        return dict(known[asynchronous])


class Transport(kombu_redis.Transport):
    Channel = Channel


class ChordBackend(RedisBackend):
    """Counts the parts of chords. Results are in the store, so nothing subscribes to them."""

    app: Any

    @cached_property
    def client(self) -> redis.Redis:
        client: redis.Redis = self.app.conf.warmfront_redis()
        return client

    def on_task_call(self, producer: Any, task_id: str) -> None:
        pass

    def add_pending_result(self, result: Any, *args: Any, **kwargs: Any) -> Any:
        return result

    def remove_pending_result(self, result: Any) -> Any:
        return result
