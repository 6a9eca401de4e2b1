"""OpenTelemetry spans for runs, model calls and tools, by the GenAI conventions.

They hold ids and figures, never content. Unless `tracing` is set, OpenTelemetry is not touched.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from warmfront.monitoring.logs import logging_ids
from warmfront.shared.catalogue.models import Model
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.jobs import RunSpec
from warmfront.shared.records.usage import CallKind, Tokens
from warmfront.shared.settings import Settings

if TYPE_CHECKING:
    from opentelemetry import trace

PROVIDERS = {"gemini": "gcp.gemini"}
"""Where the conventions' name differs from ours."""


class _ToolResult(Protocol):
    @property
    def is_error(self) -> bool: ...


R = TypeVar("R", bound=_ToolResult)


class Span:
    """Does nothing when tracing is off."""

    def __init__(self, span: trace.Span | None = None) -> None:
        self._span = span

    def failed(self, error_type: str) -> None:
        if self._span:
            from opentelemetry.trace import StatusCode

            self._span.set_attribute("error.type", error_type)
            self._span.set_status(StatusCode.ERROR)

    def ended_as(self, state: str) -> None:
        if self._span:
            self._span.set_attribute("warmfront.state", state)
            if state in ("failed", "retrying"):
                self.failed(state)

    def answered(self, model: Model, tokens: Tokens, stop: str, billed: bool) -> None:
        if self._span:
            self._span.set_attributes(
                {
                    "gen_ai.usage.input_tokens": tokens.prompt,
                    "gen_ai.usage.output_tokens": tokens.output,
                    "gen_ai.usage.cache_read.input_tokens": tokens.read,
                    "gen_ai.usage.cache_creation.input_tokens": tokens.written,
                    "gen_ai.response.finish_reasons": [stop],
                    "warmfront.usd": model.usd(tokens) if billed else 0.0,
                }
            )


_OFF = Span()


@contextmanager
def run_span(settings: Settings, run: RunSpec) -> Iterator[Span]:
    """Also gives the run's ids to whatever is logged inside."""
    with logging_ids(job=run.job, session=run.session, step=run.step, agent=run.agent_name):
        if not settings.tracing:
            yield _OFF
            return
        with _span("invoke_agent", run.agent_name, run, {}) as span:
            yield span


@contextmanager
def call_span(settings: Settings, run: RunSpec, model: Model, kind: CallKind) -> Iterator[Span]:
    if not settings.tracing:
        yield _OFF
        return
    attributes = {
        "gen_ai.provider.name": PROVIDERS.get(model.provider, model.provider),
        "gen_ai.request.model": model.name,
        "warmfront.call.kind": kind,
    }
    with _span("chat", model.name, run, attributes) as span:
        yield span


def in_tool_span(
    settings: Settings, run: RunSpec, tool: str, call: str, invoke: Callable[[], R]
) -> Callable[[], R]:
    """`invoke`, for another thread, to which it carries the run's span and its ids for the log."""

    def traced() -> R:
        attributes = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call}
        with _span("execute_tool", tool, run, attributes) as span:
            result = invoke()
            if result.is_error:
                span.failed("tool_error")
            return result

    context = contextvars.copy_context()
    return lambda: context.run(traced if settings.tracing else invoke)


@contextmanager
def _span(operation: str, subject: str, run: RunSpec, attributes: dict[str, Any]) -> Iterator[Span]:
    from opentelemetry import trace

    with trace.get_tracer("warmfront").start_as_current_span(
        f"{operation} {subject}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={
            "gen_ai.operation.name": operation,
            "gen_ai.agent.name": run.agent_name,
            "gen_ai.conversation.id": run.session,
            "warmfront.job": run.job,
            "warmfront.step": run.step,
            **attributes,
        },
        # An exception's message may quote a prompt.
        record_exception=False,
        set_status_on_exception=False,
    ) as opened:
        span = Span(opened)
        try:
            yield span
        except Exception as error:
            span.failed(str(getattr(error, "kind", type(error).__name__)))
            raise


def export_spans() -> None:
    """Send spans by OTLP, as the `OTEL_*` variables say, unless an --app module has seen to it."""
    from opentelemetry import trace

    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise InvalidRequest("WARMFRONT_TRACING needs Warmfront's otel extra.") from None
    stated = OTELResourceDetector().detect().attributes
    provider = TracerProvider(resource=Resource.create({"service.name": "warmfront", **stated}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
