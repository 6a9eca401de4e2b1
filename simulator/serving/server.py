"""The HTTP server: one thread to a connection, and one `Exchange` to a request."""

import logging
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from warmfront.simulator.request import Json
from warmfront.simulator.serving.errors import ApiError, Rejection

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 32 * 1024 * 1024
_decode_object = msgspec.json.Decoder(Json).decode


class Exchange:
    """One request, and the means to answer it. Writes raise OSError if the client has gone."""

    def __init__(self, handler: "_Handler") -> None:
        url = urlsplit(handler.path)
        self.method = handler.command
        self.path = unquote(url.path)
        self.query = dict(parse_qsl(url.query))
        self.headers = {name.lower(): value for name, value in handler.headers.items()}
        self.reply_headers: Mapping[str, str] = {}
        self._handler = handler
        self._size = int(self.headers.get("content-length", 0))
        self._body = handler.rfile.read(min(self._size, MAX_BODY_BYTES))
        if len(self._body) < min(self._size, MAX_BODY_BYTES):
            raise ConnectionAbortedError("The client left before it had sent its request.")
        # An oversized body is drained, so that the client gets to read its 413.
        for offset in range(MAX_BODY_BYTES, self._size, MAX_BODY_BYTES):
            if not handler.rfile.read(min(MAX_BODY_BYTES, self._size - offset)):
                break

    @property
    def content(self) -> bytes:
        if self._size > MAX_BODY_BYTES:
            raise ApiError(413, "Request exceeds the maximum allowed number of bytes.")
        return self._body

    def json(self) -> Json:
        try:
            return _decode_object(self.content)
        except ValueError as error:
            raise Rejection(f"The request body is not a valid JSON object: {error}") from error

    def send(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> None:
        data = body if isinstance(body, bytes) else msgspec.json.encode(body)
        own = {"content-type": "application/json", "content-length": str(len(data))}
        self._start(status, {**own, **(headers or {})})
        self._handler.wfile.write(data)

    def start_stream(self, content_type: str) -> None:
        self._start(200, {"content-type": content_type, "transfer-encoding": "chunked"})

    def write(self, data: bytes, *, last: bool = False) -> None:
        chunk = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
        self._handler.wfile.write(chunk + b"0\r\n\r\n" if last else chunk)

    def drop(self) -> None:
        self._handler.close_connection = True

    def pause(self, seconds: float) -> None:
        if seconds > 0 and self._handler.server.closing.wait(seconds):
            raise ConnectionAbortedError("The simulator is closing.")

    def client_left(self) -> bool:
        """A write to a closed peer can still succeed, so look for its end of file."""
        connection: socket.socket = self._handler.connection
        connection.setblocking(False)
        try:
            return not connection.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        finally:
            connection.setblocking(True)

    def _start(self, status: int, headers: Mapping[str, str]) -> None:
        self._handler.send_response_only(status)
        for name, value in {**self.reply_headers, **headers}.items():
            self._handler.send_header(name, value)
        self._handler.end_headers()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with suppress(OSError):
                if not self.server.closing.is_set():
                    super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def _serve(self) -> None:
        length = self.headers.get("content-length", "0")
        if "transfer-encoding" in self.headers or not length.isdecimal():
            self.send_error(411)
        else:
            self.server.application(Exchange(self))

    do_GET = do_POST = do_PATCH = do_DELETE = _serve

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)


# Not HTTPServer, whose only addition is a reverse DNS lookup that can take seconds.
class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, host: str, port: int, application: Callable[[Exchange], None]) -> None:
        super().__init__((host, port), _Handler)
        self.application = application
        self.closing = threading.Event()
        self.connections: set[socket.socket] = set()
        threading.Thread(
            target=self.serve_forever, args=(0.02,), name="warmfront-simulator", daemon=True
        ).start()

    def close(self) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
