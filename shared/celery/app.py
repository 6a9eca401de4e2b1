"""The Celery app, which shares nothing with the user's own."""

from __future__ import annotations

import ssl
from functools import cached_property
from multiprocessing.util import register_after_fork
from typing import Any
from urllib.parse import quote, urlsplit

from celery import Celery
from celery.app.amqp import AMQP
from celery.loaders.app import AppLoader
from kombu.pools import ProducerPool
from kombu.transport import TRANSPORT_ALIASES
from redis.connection import parse_url

from warmfront.shared.store.connection import Connection
from warmfront.shared.store.keys import CELERY_PREFIX, LEASE_SECONDS

SCHEME = "warmfront"

TRANSPORT_ALIASES[SCHEME] = "warmfront.shared.celery.transport:Transport"


class _Loader(AppLoader):
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {}


class _Amqp(AMQP):
    @cached_property
    def producer_pool(self) -> Any:
        connections: Any = self.app.pool
        return ProducerPool(connections, limit=connections.limit)


class _App(Celery):
    """Shares nothing with the user's own Celery app: no CELERY_* variable, and no pool."""

    backend_cls = "warmfront.shared.celery.transport:ChordBackend"

    def _get_default_loader(self) -> type[AppLoader]:
        return _Loader

    @cached_property
    def pool(self) -> Any:
        register_after_fork(self, _App._forget_pools)
        return self.connection_for_write().Pool(limit=self.conf.broker_pool_limit)

    def _forget_pools(self) -> None:
        """Kombu closes them in a forked child."""
        vars(self).pop("pool", None)
        vars(self.amqp).pop("producer_pool", None)

    def close(self) -> None:
        if "pool" in vars(self):
            producers: Any = self.amqp.producer_pool
            producers.force_close_all()
            self.pool.force_close_all()
        super().close()

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(url or self.conf.warmfront_secret, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or self.conf.warmfront_secret, **options)


def create_app(db: Connection, queue: str, *, monitored: bool) -> Celery:
    """`monitored` turns on the events and remote control that Flower uses."""
    app = _App("warmfront", amqp=_Amqp, set_as_current=False, fixups=[])
    app.conf.update(
        **_broker_settings(db.url),
        warmfront_redis=lambda: db.client,
        broker_transport_options={
            # Keeps another app's tasks on the same Redis away from this short time-out.
            "global_keyprefix": CELERY_PREFIX,
            # Safe only because each worker renews its deliveries.
            "visibility_timeout": LEASE_SECONDS,
            "unacked_restore_interval": 2,
            "unacked_restore_throttle": 1,
            "unacked_mutex_expire": 10,
            "max_connections": 1000,
            "socket_timeout": 10,
            # A worker cannot stop before its blocking read has returned.
            "polling_interval": 1 if monitored else 0.1,
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        # A full or read-only Redis answers with errors of this kind, and they pass.
        broker_channel_error_retry=True,
        task_serializer="msgpack",
        result_serializer="msgpack",
        accept_content=["msgpack", "json"],
        task_acks_late=True,
        task_ignore_result=True,
        task_default_queue=queue,
        result_expires=3600,
        result_backend_thread_safe=True,
        result_backend_transport_options={"global_keyprefix": CELERY_PREFIX},
        worker_prefetch_multiplier=1,
        worker_disable_rate_limits=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_send_task_events=monitored,
        worker_enable_remote_control=monitored,
    )
    return app


def _broker_settings(url: str) -> dict[str, Any]:
    options: dict[str, Any] = dict(parse_url(url))  # type: ignore[no-untyped-call]
    user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
    login, db, tls = f"{user}:{password}@" if password else "", options.get("db", 0), None
    if url.startswith("unix:"):
        broker = f"{SCHEME}+socket://{login}{quote(options['path'])}?virtual_host={db}"
    else:
        host = urlsplit(url).netloc.rpartition("@")[2]
        broker = f"{SCHEME}://{login}{host}/{db}"
    if url.startswith("rediss:"):
        stated = {name: value for name, value in options.items() if name.startswith("ssl_")}
        tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **stated}
    # Flower shows every setting whose name does not look secret.
    return {"broker_url": broker, "warmfront_secret": broker, "broker_use_ssl": tls}
