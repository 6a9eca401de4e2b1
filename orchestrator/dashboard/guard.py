"""Who may look, and what a page may do in the browser."""

from __future__ import annotations

import base64
import hashlib
import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warmfront.shared.hosts import is_loopback

TOKEN_VARIABLE = "WARMFRONT_DASHBOARD_TOKEN"
HEALTH_PATH = "/healthz"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._wanted = hashlib.sha256(token.encode()).digest() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        refusal = None if scope["path"] == HEALTH_PATH else self._refusal(Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> Response | None:
        if self._wanted:
            # Digests have one length, so the comparison does not give the token's away.
            offered = hashlib.sha256(_offered_token(headers.get("authorization", ""))).digest()
            if hmac.compare_digest(offered, self._wanted):
                return None
            return PlainTextResponse(
                f"Sign in with any user name, and the value of {TOKEN_VARIABLE} as the password.\n",
                401,
                {"WWW-Authenticate": 'Basic realm="Warmfront", charset="UTF-8"'},
            )
        # Another site can point its own name at 127.0.0.1, but cannot change the Host it sends.
        if is_loopback(re.sub(r":\d+$", "", headers.get("host", "")).strip("[]")):
            return None
        return PlainTextResponse(
            f"Open the dashboard at localhost or 127.0.0.1, or set {TOKEN_VARIABLE}.\n", 403
        )


def _offered_token(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return value.encode("latin-1")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
