import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.watched_app import clerk
from warmfront.simulator import Fault, ToolCall

TOOL_CALLS = [ToolCall(name, {"topic": "confidential"}) for name in ("look_up", "stumble")]


@pytest.fixture
def collector():
    """An OTLP endpoint that keeps the bodies that it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def spans_in(bodies):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    sent = [r for body in bodies for r in ExportTraceServiceRequest.FromString(body).resource_spans]
    assert {attributes(resource.resource)["service.name"] for resource in sent} == {"warmfront"}
    scopes = [scope for resource in sent for scope in resource.scope_spans]
    return [span for scope in scopes if scope.scope.name == "warmfront" for span in scope.spans]


def attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


def test_logs_and_spans_have_ids_and_figures_and_no_content(cluster, sim, collector):
    [worker] = cluster.start_workers(
        app="support.watched_app",
        ANTHROPIC_API_KEY="confidential-key",
        WARMFRONT_LOG_FORMAT="json",
        WARMFRONT_TRACING="true",
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.server_port}",
    )
    sim.queue(Fault.server_error(), TOOL_CALLS, "A confidential answer")
    job = cluster.client().session(clerk, id="ticket-7").send("A confidential question")
    usage = job.result(60).usage
    worker.terminate()
    assert worker.wait(30) == 0

    log = worker.log.read_text()
    for everything in (log.encode(), *collector.bodies):
        assert b"onfidential" not in everything
        assert cluster.password.encode() not in everything

    lines = {line["message"].split(":")[0]: line for line in map(json.loads, log.splitlines())}
    for message in ("Looking\nit up", "Stumbled", "Run succeeded"):
        assert (lines[message]["job"], lines[message]["session"]) == (job.id, "ticket-7")
    assert lines["Stumbled"]["exception"].endswith("KeyError")
    assert lines["Run succeeded"]["usd"] == round(usage.usd, 6)
    assert "job" not in lines["Worker stopped"]

    spans = spans_in(collector.bodies)
    assert sorted((span.name, attributes(span).get("error.type", "")) for span in spans) == [
        ("chat claude-sonnet-5-6", ""),
        ("chat claude-sonnet-5-6", ""),
        ("chat claude-sonnet-5-6", "transient"),
        ("execute_tool look_up", ""),
        ("execute_tool stumble", "tool_error"),
        ("invoke_agent clerk", ""),
    ]
    [run] = [span for span in spans if not span.parent_span_id]
    assert {span.parent_span_id for span in spans if span is not run} == {run.span_id}
    figures = [attributes(span) for span in spans]
    assert {(f["warmfront.job"], f["gen_ai.conversation.id"]) for f in figures} == {
        (job.id, "ticket-7")
    }
    assert sum(f.get("gen_ai.usage.input_tokens", 0) for f in figures) == usage.prompt
    assert sum(f.get("warmfront.usd", 0) for f in figures) == pytest.approx(sim.usd)


@pytest.mark.parametrize("tracing", [False, True])
def test_opentelemetry_is_asked_only_when_tracing_is_on(open_client, sim, monkeypatch, tracing):
    from opentelemetry import trace

    asked = []
    monkeypatch.setattr(
        trace, "get_tracer", lambda name, *_, **__: asked.append(name) or trace.NoOpTracer()
    )
    sim.queue(TOOL_CALLS, "Done")

    assert open_client(tracing=tracing).run(clerk, "Go").result(60).text == "Done"
    assert asked.count("warmfront") == (5 if tracing else 0)
