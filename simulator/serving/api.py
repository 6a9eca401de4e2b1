"""What serving either provider involves: errors, the script, pacing and faults."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from warmfront.simulator.core import Call, Core
from warmfront.simulator.request import Json, Request
from warmfront.simulator.script import Fault, Reply
from warmfront.simulator.serving.errors import ApiError, Rejection
from warmfront.simulator.serving.server import Exchange

log = logging.getLogger(__name__)

_pieces = ContextVar("pieces", default=Reply().pieces)
"""Of the reply that this thread is sending."""
FILTERED = ApiError(400, "Output blocked by content filtering policy")
# What the model gets to say before a fault interrupts it.
_INTERRUPTED = Reply("This reply will be interrupted.")


def deltas(text: str) -> list[str]:
    size = max(1, -(-len(text) // _pieces.get()))
    return [text[start : start + size] for start in range(0, len(text), size)]


@dataclass(frozen=True)
class Stream:
    events: Sequence[bytes]
    # The events that report an overload, and a content filter.
    error: bytes
    filtered: bytes
    content_type: str = "text/event-stream"


class Api(ABC):
    def __init__(self, core: Core) -> None:
        self.core = core

    @abstractmethod
    def route(self, exchange: Exchange) -> None: ...

    @abstractmethod
    def error_body(self, error: ApiError) -> Json: ...

    @abstractmethod
    def fault_error(self, fault: Fault, window: int) -> ApiError: ...

    def serve(self, exchange: Exchange) -> None:
        try:
            self.route(exchange)
        except ApiError as error:
            if isinstance(error, Rejection):
                self.core.rejections.append(error.message)
            exchange.send(error.status, self.error_body(error), error.headers)

    def think(
        self, exchange: Exchange, request: Request | None, streaming: bool, window: int
    ) -> tuple[Reply, Fault | None]:
        """Ask the script, unless this is a ping, and wait until the response is due to begin."""
        if request and self.core.quota and (seconds := self.core.quota.admit(request.model)):
            raise self.fault_error(Fault.rate_limit(seconds), window)
        try:
            answer = self.core.next_answer(request) if request else Reply()
        # Not just Exception: a test framework's failures derive from BaseException.
        except BaseException as error:
            log.exception("The simulator's script failed")
            message = f"The simulator's script raised {error!r}"
            raise ApiError(500, message, headers={"x-should-retry": "false"}) from error
        if isinstance(answer, Fault) and not answer.interrupts(streaming):
            raise self.fault_error(answer, window)
        reply, fault = (_INTERRUPTED, answer) if isinstance(answer, Fault) else (answer, None)
        _pieces.set(reply.pieces)
        own = reply.prefill_seconds
        exchange.pause(self.core.prefill_seconds if own is None else own)
        return reply, fault

    def deliver(
        self,
        exchange: Exchange,
        response: Stream | bytes,
        call: Call,
        reply: Reply,
        fault: Fault | None,
    ) -> None:
        seconds = self.core.decode_seconds if reply.decode_seconds is None else reply.decode_seconds
        if quota := self.core.quota:
            counted = call.prompt - call.cache_read * (call.provider == "anthropic")
            exchange.reply_headers = quota.charge(call.provider, call.model, counted, call.output)
        if fault:
            _interrupt(exchange, response, fault)
            return
        if isinstance(response, bytes):
            exchange.pause(0 if call.kind == "ping" else seconds)
            rest = response
        else:
            exchange.start_stream(response.content_type)
            paced = response.events[:-1] if seconds else []
            for event in paced:
                exchange.write(event)
                exchange.pause(seconds / len(paced))
            if not paced:
                exchange.pause(seconds)
            rest = b"".join(response.events[len(paced) :])
        # Set before the last write, so that a client that has its reply sees a completed call.
        call.completed = not exchange.client_left()
        if isinstance(response, bytes):
            exchange.send(200, rest)
        else:
            exchange.write(rest, last=True)


def _interrupt(exchange: Exchange, response: Stream | bytes, fault: Fault) -> None:
    if isinstance(response, Stream):
        exchange.start_stream(response.content_type)
        exchange.write(b"".join(response.events[: (len(response.events) + 1) // 2]))
        endings = {"mid_stream_error": response.error, "content_filter": response.filtered}
        if fault.kind in (*endings, "early_close"):
            exchange.write(endings.get(fault.kind, b""), last=True)
            return
    elif fault.kind == "early_close":
        exchange.send(200, response[: len(response) // 2])
        return
    exchange.pause(fault.seconds)
    exchange.drop()
