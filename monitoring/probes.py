"""A worker's HTTP port: `/healthz`, `/readyz` and `/metrics`."""

from __future__ import annotations

import logging
import socket
import socketserver
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector


class Health(Protocol):
    @property
    def is_alive(self) -> bool: ...

    @property
    def is_ready(self) -> bool: ...


class ProbeServer(socketserver.ThreadingTCPServer):
    """Serves from the moment that it is made until the process ends."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, health: Health, metrics: Collector) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.health = health
        self.registry = CollectorRegistry()
        self.registry.register(metrics)
        ProcessCollector(registry=self.registry)
        threading.Thread(target=self.serve_forever, name="warmfront-probes", daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            logging.getLogger("warmfront").exception("A probe or a scrape failed")


class _Handler(BaseHTTPRequestHandler):
    server: ProbeServer
    timeout = 10

    def do_GET(self) -> None:
        health, path = self.server.health, self.path.partition("?")[0]
        checks = {"/healthz": health.is_alive, "/readyz": health.is_ready}
        if path == "/metrics":
            self._reply(HTTPStatus.OK, generate_latest(self.server.registry))
        elif path in checks:
            status = HTTPStatus.OK if checks[path] else HTTPStatus.SERVICE_UNAVAILABLE
            self._reply(status, status.phrase.encode())
        else:
            self._reply(HTTPStatus.NOT_FOUND, b"Try /healthz, /readyz or /metrics.")

    def _reply(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would fill the log."""
