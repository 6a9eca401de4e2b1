"""Celery's Redis broker and backend, adjusted to outlive a Redis that restarts or fills up."""

from __future__ import annotations

import contextlib
from functools import cached_property
from typing import Any

import redis
from celery.backends.redis import RedisBackend
from kombu.transport import redis as kombu_redis, virtual
from kombu.utils import eventio


class QoS(kombu_redis.QoS):
    # Tasks outlive a dropped connection, so putting them back would duplicate them.
    restore_at_shutdown = False

    def append(self, message: Any, delivery_tag: Any) -> None:
        # A full Redis has handed the task over by now. The sweep stands in for this record of it.
        try:
            super().append(message, delivery_tag)
        except redis.ResponseError:
            virtual.QoS.append(self, message, delivery_tag)

    def ack(self, delivery_tag: Any) -> None:
        # The slot is free whatever Redis says, and a full one refuses even deletions in a MULTI.
        virtual.QoS.ack(self, delivery_tag)
        channel: Any = self.channel
        with channel.conn_or_acquire() as client:
            pipeline = client.pipeline(transaction=False)
            pipeline.hdel(channel.unacked_key, delivery_tag)
            pipeline.zrem(channel.unacked_index_key, delivery_tag).execute()

    def restore_visible(self, *args: Any, **options: Any) -> None:
        # It runs every few seconds, and on connecting, which a full Redis must not prevent.
        with contextlib.suppress(redis.ResponseError):
            super().restore_visible(*args, **options)


class Channel(kombu_redis.Channel):
    QoS = QoS

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        # A running task acknowledges through its old channel, whose connection is gone by then.
        known: dict[bool, dict[str, Any]] = self.__dict__.setdefault("_known_params", {})
        if asynchronous not in known:
            known[asynchronous] = super()._connparams(asynchronous)  # type: ignore[misc]
        return dict(known[asynchronous])


class Poller(kombu_redis.MultiChannelPoller):
    """Kombu opens a descriptor for each connection, and never closes it. Only Flower needs one."""

    def __init__(self) -> None:
        super().__init__()
        vars(self).pop("poller").close()

    @cached_property
    def poller(self) -> Any:
        return eventio.poll()


class Transport(kombu_redis.Transport):
    Channel = Channel

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.cycle = Poller()


class ChordBackend(RedisBackend):
    """Counts the parts of chords. Results are in the store, so nothing subscribes to them."""

    app: Any

    @cached_property
    def client(self) -> redis.Redis:
        client: redis.Redis = self.app.conf.warmfront_redis()
        return client

    def mark_as_failure(self, task_id: str, exc: Exception, *_: Any, **options: Any) -> None:
        # Celery would skip the chord's callback, which is what deals with a wave's failures.
        self.mark_as_done(task_id, None, options["request"], store_result=False)

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        # No chord is applied twice, so there is no earlier claim to delete.
        backend: Any = self
        backend._set_chord_key(self.get_key_for_group(group_id, ".s"), chord_size)

    def _chord_claim_extend_script(self, **arguments: Any) -> bool:
        return True  # A callback that is sent twice advances the job once.

    def restore_group(self, group_id: str, cache: bool = True) -> None:
        """No wave holds a group of its own, so none is ever saved."""

    def on_task_call(self, producer: Any, task_id: str) -> None:
        pass

    def add_pending_result(self, result: Any, *args: Any, **kwargs: Any) -> Any:
        return result

    def remove_pending_result(self, result: Any) -> Any:
        return result
