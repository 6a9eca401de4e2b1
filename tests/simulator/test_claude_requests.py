import anthropic
import pytest

from warmfront.simulator import Reply, ToolCall, ToolResult

SONNET = "claude-sonnet-5-6"
TOOL = {"name": "quote", "input_schema": {"type": "object"}}
SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
CALL = {"type": "tool_use", "id": "t1", "name": "quote", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "42"}
REFERENCE = {"type": "tool_reference", "tool_name": "quote"}
FORMAT = {"format": {"type": "json_schema", "schema": {"type": "string"}}}


def text(value="hi", marker=None):
    return {"type": "text", "text": value, "cache_control": marker}


def chat(*contents):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[i % 2], "content": c} for i, c in enumerate(contents)]}


BASE = {"model": SONNET, "max_tokens": 100, **chat("hi")}
SYSTEM_MESSAGE = {"role": "system", "content": "Be brief."}

REFUSED = [
    (chat([text(marker=SHORT)] * 5), "maximum of 4"),
    (chat([*[text(marker=SHORT)] * 4, text()]) | {"cache_control": SHORT}, "maximum of 4"),
    (chat([text(marker=LONG)]) | {"cache_control": SHORT}, "different ttl"),
    (chat([text(marker=LONG)]) | {"system": [text(marker=SHORT)]}, "must not come after"),
    (chat("go", [CALL], "no result"), "without `tool_result`"),
    (chat("go", [CALL], [text(), RESULT]), "without `tool_result`"),
    (chat([RESULT]), "unexpected `tool_use_id`"),
    (chat("go", [CALL], [RESULT], [CALL], [RESULT]), "must be unique"),
    (chat("go", [CALL | {"id": "a.b"}], [RESULT]), "should match"),
    (chat([text("")]), "must be non-empty"),
    (chat(" \n"), "non-whitespace"),
    (chat([]), "non-empty content"),
    (chat(), "at least one message"),
    (chat("go", "Sure"), "prefill"),
    (chat("go", "Sure ") | {"model": "claude-haiku-4-5"}, "trailing whitespace"),
    (chat("go", [{"type": "thinking", "cache_control": SHORT}], "on"), "cannot be set"),
    (chat([{"type": "text"}]), "text: Field required"),
    (chat([7]), "Malformed request"),
    ({"messages": [SYSTEM_MESSAGE, *BASE["messages"]]}, "must follow a `user`"),
    (
        {"messages": [*BASE["messages"], SYSTEM_MESSAGE], "model": "claude-opus-4-7"},
        "not supported on this model",
    ),
    ({"tools": [TOOL | {"name": "a.b"}]}, "should match"),
    ({"tools": [TOOL, TOOL]}, "must be unique"),
    ({"tools": [TOOL | {"defer_loading": True}]}, "At least one tool"),
    ({"tools": [TOOL | {"defer_loading": True, "cache_control": SHORT}]}, "cannot have"),
    (chat("go", [CALL], [RESULT | {"content": [REFERENCE]}]), "not found in tools"),
    (chat("go", [CALL], [RESULT | {"content": [REFERENCE, text()]}]) | {"tools": [TOOL]}, "mixed"),
    ({"tools": [TOOL], "tool_choice": {"type": "any"}}, "not supported"),
    ({"thinking": {"type": "disabled"}}, "not supported"),
    ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "not supported"),
    ({"thinking": {"type": "adaptive"}, "model": "claude-haiku-4-5"}, "not supported"),
    ({"extra_body": {"temperature": 0}}, "temperature: Extra inputs"),
    ({"max_tokens": 0, "stream": True}, "cannot be used with stream"),
    ({"max_tokens": 0, "output_config": FORMAT}, "cannot be used with output_config"),
    ({"max_tokens": 200_000, "stream": True}, "from 0 to 128000"),
    (chat("x" * 800_004) | {"model": "claude-haiku-4-5"}, "too long: 200001 tokens > 200000"),
]


def test_invalid_requests_are_refused_and_not_billed(sim, claude):
    for change, message in REFUSED:
        with pytest.raises(anthropic.BadRequestError, match=message):
            claude.messages.create(**BASE | change)
        assert message in sim.rejections.pop()
    assert (sim.calls, sim.usd) == ([], 0)


def test_what_is_allowed(claude):
    for change in [
        {"output_config": FORMAT},
        {"messages": BASE["messages"] * 2},
        {"messages": [*BASE["messages"], SYSTEM_MESSAGE]},
        chat("go", [CALL], [RESULT | {"content": ""}, text()]),
        chat([text(marker=SHORT)] * 4) | {"cache_control": SHORT},
    ]:
        assert claude.messages.create(**BASE | change).stop_reason == "end_turn"


def test_a_streamed_reply_can_be_replayed(sim, claude):
    sim.queue(Reply("Let me look.", [ToolCall("quote", {"ticker": "NVDA"})], thinking="Hm, well."))
    with claude.messages.stream(**BASE, tools=[TOOL], system="Be exact.") as stream:
        assert list(stream.text_stream) == ["Let", " me", " lo", "ok."]
        reply = stream.get_final_message()
    thinking, _, call = reply.content
    assert (thinking.thinking, call.input) == ("Hm, well.", {"ticker": "NVDA"})
    assert (reply.stop_reason, reply.usage.output_tokens) == ("tool_use", 12)

    result = RESULT | {"tool_use_id": call.id, "is_error": True}
    follow_up = chat("hi", reply.content, [result])
    claude.messages.create(**BASE | follow_up, tools=[TOOL], system="Be exact.")
    request = sim.calls[1].request
    assert request.tool_results == [ToolResult("quote", "42", is_error=True)]
    assert (request.system, request.user_text, request.last_text) == ("Be exact.", "hi", "")
    assert (request.step, request.headers["anthropic-version"]) == (1, "2026-10-21")
    assert request.text.endswith('Let me look.\nquote{"ticker":"NVDA"}\n42')


def test_a_reply_is_cut_at_max_tokens_or_the_window(sim, claude):
    sim.script = lambda request: "x" * 1_000
    reply = claude.messages.create(**BASE)
    assert (reply.content[-1].text, reply.stop_reason) == ("x" * 400, "max_tokens")
    sim.models[SONNET].window = 11
    reply = claude.messages.create(**BASE)
    assert (reply.usage.output_tokens, reply.stop_reason) == (10, "model_context_window_exceeded")


def test_a_deferred_tool_costs_nothing_until_a_result_refers_to_it(sim, claude):
    tools = [TOOL | {"name": "find"}, TOOL | {"description": "d" * 4_000, "defer_loading": True}]
    claude.messages.create(**BASE, tools=tools)
    loaded = chat("hi", [CALL | {"name": "find"}], [RESULT | {"content": [REFERENCE]}])
    claude.messages.create(**BASE | loaded, tools=tools)
    before, after = sim.calls
    assert (before.request.tools, after.request.tools) == (["find"], ["find", "quote"])
    assert before.prompt < 20 and after.prompt > 1_000
    assert "dddd" not in before.request.text and "dddd" in after.request.text


def test_counting_is_free_and_media_has_a_fixed_size(sim, claude):
    source = {"type": "base64", "media_type": "application/pdf", "data": "A" * 100_000}
    content = [{"type": "document", "source": source}, text("five!")]
    assert claude.messages.count_tokens(model=SONNET, **chat(content)).input_tokens == 3_002
    assert sim.calls == []


def test_vertex_and_bedrock(sim, tls):
    def options(path):
        http = anthropic.DefaultHttpxClient(verify=tls, trust_env=False)
        return {"base_url": sim.url + path, "http_client": http, "max_retries": 0}

    vertex = anthropic.AnthropicVertex(
        region="global", project_id="p", access_token="test", **options("/v1")
    )
    mantle = anthropic.AnthropicBedrockMantle(
        aws_region="us-east-1", api_key="test", **options("/anthropic")
    )
    legacy = anthropic.AnthropicBedrock(aws_region="us-east-1", api_key="test", **options(""))
    with vertex, mantle, legacy:
        with vertex.messages.stream(**BASE) as stream:
            assert stream.get_final_text() == "This is a simulated reply."
        assert vertex.messages.count_tokens(model=SONNET, **chat("hi")).input_tokens == 1
        mantle.messages.create(**BASE | {"model": f"anthropic.{SONNET}"}, cache_control=SHORT)
        older = BASE | {"model": "us.anthropic.claude-haiku-4-5-20251001-v1:0"}
        with pytest.raises(anthropic.BadRequestError, match="bedrock-2023-05-31"):
            legacy.messages.create(**older)
        legacy.messages.create(**older, extra_body={"anthropic_version": "bedrock-2023-05-31"})
        for client, field in [(vertex, "diagnostics"), (legacy, "cache_control")]:
            with pytest.raises(anthropic.BadRequestError, match=f"{field}: Extra inputs"):
                client.messages.create(**BASE, extra_body={field: {}})
    assert [call.usd for call in sim.calls] == pytest.approx([72e-6, 72e-6, 36e-6 * 1.1])
