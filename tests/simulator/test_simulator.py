import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest
from google import genai
from google.genai import errors

from warmfront.simulator import Fault, Model, Prices, Reply, Simulator

ASK = {
    "model": "claude-sonnet-5-6",
    "max_tokens": 100,
    "messages": [{"role": "user", "content": "hi"}],
}
ASK_GEMINI = {"model": "gemini-3.8-flash", "contents": "hi"}


def test_the_environment_points_both_sdks_at_one_script(sim, monkeypatch):
    monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
    monkeypatch.delenv("GOOGLE_GENAI_USE_VERTEXAI", raising=False)
    for name, value in sim.env().items():
        monkeypatch.setenv(name, value)
    sim.script = lambda request: f"{request.provider} heard {request.last_text}"
    sim.queue("queued")
    with anthropic.Anthropic() as claude, genai.Client() as gemini:
        assert claude.messages.create(**ASK).content[-1].text == "queued"
        assert claude.messages.create(**ASK).content[-1].text == "anthropic heard hi"
        assert gemini.models.generate_content(**ASK_GEMINI).text == "gemini heard hi"


def test_refusals_take_each_providers_form_and_cost_nothing(sim, claude, gemini):
    for fault, status, claude_says, code, gemini_says in [
        (Fault.rate_limit(2.5), 429, "rate_limit_error", 429, "'retryDelay': '2.5s'"),
        (Fault.overloaded(), 529, "overloaded_error", 503, "UNAVAILABLE"),
        (Fault.server_error(), 500, "api_error", 500, "INTERNAL"),
        (Fault.bad_key(), 401, "authentication_error", 400, "API_KEY_INVALID"),
        (Fault.spend_limit(), 429, "enforced_spend_limit_reached", 429, "spending cap"),
        (Fault.prompt_too_long(), 400, "prompt is too long", 400, "exceeds the maximum"),
        (Fault.mid_stream_error(), 529, "overloaded_error", 503, "UNAVAILABLE"),
    ]:
        sim.queue(fault, fault)
        with pytest.raises(anthropic.APIStatusError) as first:
            claude.messages.create(**ASK)
        with pytest.raises(errors.APIError, match=gemini_says) as second:
            gemini.models.generate_content(**ASK_GEMINI)
        assert (first.value.status_code, second.value.code) == (status, code)
        assert claude_says in first.value.response.text
        retry_after = first.value.response.headers.get("retry-after")
        assert retry_after == ("2.5" if fault.kind == "rate_limit" else None)
    assert (sim.calls, sim.rejections) == ([], [])


def test_interrupted_streams_are_billed(sim, claude, gemini):
    def from_claude():
        with claude.messages.stream(**ASK) as stream:
            return stream.get_final_message()

    def from_gemini():
        return list(gemini.models.generate_content_stream(**ASK_GEMINI))

    sim.queue(*[Fault.mid_stream_error()] * 2, *[Fault.early_close()] * 2)
    with pytest.raises(anthropic.APIStatusError) as caught:
        from_claude()
    assert (caught.value.status_code, caught.value.type) == (200, "overloaded_error")
    with pytest.raises(errors.ServerError, match="overloaded"):
        from_gemini()
    assert from_claude().stop_reason is None
    assert [chunk.candidates[0].finish_reason for chunk in from_gemini()] == [None] * 3

    sim.queue(*[Fault.disconnect()] * 3)
    for read in (from_claude, from_gemini, lambda: claude.messages.create(**ASK)):
        with pytest.raises((httpx2.RemoteProtocolError, anthropic.APIConnectionError)):
            read()
    assert [(call.completed, call.usd > 0) for call in sim.calls] == [(False, True)] * 7


def test_a_stall_times_the_client_out_and_does_not_hold_up_close(sim, claude):
    sim.queue(Fault.stall(60))
    stream = claude.messages.create(**ASK, stream=True, timeout=0.2)
    assert next(stream).type == "message_start"
    with pytest.raises((httpx2.ReadTimeout, anthropic.APITimeoutError)):
        list(stream)
    started = time.monotonic()
    sim.close()
    assert time.monotonic() - started < 1


def test_delays_and_a_client_that_leaves(sim, claude):
    sim.prefill_seconds, sim.decode_seconds = 60, 0.1
    sim.script = lambda request: Reply("some text", prefill_seconds=0.05)
    with claude.messages.create(**ASK, stream=True) as abandoned:
        next(abandoned)
    started = time.monotonic()
    times = [time.monotonic() - started for _ in claude.messages.create(**ASK, stream=True)]
    assert times[0] >= 0.05 and times[-1] >= 0.15
    assert [call.completed for call in sim.calls] == [False, True]


def test_two_hundred_streams_are_served_at_once(sim, claude):
    all_arrived = threading.Barrier(200, timeout=30)
    sim.script = lambda request: str(all_arrived.wait())

    def last_event(_):
        with claude.messages.with_streaming_response.create(**ASK, stream=True) as response:
            return response.read().splitlines()[-2]

    with ThreadPoolExecutor(200) as pool:
        assert set(pool.map(last_event, range(200))) == {b'data: {"type":"message_stop"}'}
    assert sim.usd == pytest.approx(200 * 12e-6)


def test_a_failing_script_is_reported_and_not_retried(sim, claude):
    sim.script = lambda request: None
    with pytest.raises(anthropic.InternalServerError, match="script raised TypeError") as caught:
        claude.messages.create(**ASK)
    assert caught.value.response.headers["x-should-retry"] == "false"


def test_models_can_be_added_and_counters_and_requests_withheld(sim, claude):
    ask = ASK | {"model": "claude-next", "cache_control": {"type": "ephemeral"}}
    with pytest.raises(anthropic.NotFoundError, match="claude-next"):
        claude.messages.create(**ask)
    sim.models["claude-next"] = Model(Prices(1, 0, 0.1, cache_write_5m=3), min_cache_tokens=1)
    sim.report_cache_usage = sim.keep_requests = False
    usage = claude.messages.create(**ask).usage
    assert (usage.input_tokens, usage.cache_creation_input_tokens) == (1, None)
    assert (sim.calls[0].request, sim.usd) == (None, pytest.approx(3e-6))


def test_bad_http(sim, tls):
    with httpx2.Client(base_url=sim.url, verify=tls, trust_env=False) as http:
        assert http.post("/v1/messages", json=ASK).status_code == 401
        http.headers["x-api-key"] = "test"
        assert http.get("/v1/nothing").status_code == 404
        assert http.post("/v1/messages", content=b"[1").status_code == 400
        assert http.post("/v1/messages", content=b" " * (32 * 2**20 + 1)).status_code == 413
        assert http.post("/v1/messages", json=ASK).status_code == 200


def test_a_client_that_dies_while_sending_is_not_a_rejection(sim):
    url = httpx2.URL(sim.url)
    with socket.create_connection((url.host, url.port)) as dying:
        dying.sendall(b"POST /v1/messages HTTP/1.1\r\nx-api-key: k\r\ncontent-length: 9\r\n\r\n{")
        dying.shutdown(socket.SHUT_WR)
        assert (dying.recv(1), sim.rejections) == (b"", [])


def test_the_url_needs_a_started_simulator():
    with pytest.raises(RuntimeError, match="start"):
        Simulator().env()
