"""Bedrock, Vertex AI, the catalogue's overrides, and what only Gemini's wire format has."""

import pytest

from support.scripts import SONNET, agent, calls_to, prose, replies
from warmfront import Budget, CachePolicy, InvalidRequest, JobFailed, tool
from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.platforms import Platforms
from warmfront.shared.records.messages import Prefix, Text, Thinking, ToolCall
from warmfront.simulator import Fault, Model, Prices
from warmfront.workers.agent.call_monitor import CallMonitor
from warmfront.workers.context.entries import Entry
from warmfront.workers.context.head import Head
from warmfront.workers.providers.base import Request, with_legal_calls
from warmfront.workers.providers.gemini.reply import Assembly
from warmfront.workers.providers.gemini.request import UNSIGNED, body_of

FLASH = "gemini-3.8-flash"


@tool
def page(n: int) -> str:
    """One page of a book."""
    return prose(300, f"p{n}")


def run_a_loop(sim, client, **fields):
    sim.script = replies(*calls_to("page", 2, thinking="Next."))
    assert client.run(agent(tools=[page], **fields), "Read").result().text == "done"
    client.run_due()
    assert client.usage().usd == pytest.approx(sim.usd, abs=1e-7)
    assert sim.calls[-1].cache_read > 1500 and not sim.rejections
    return sim.calls[-1].request


@pytest.mark.parametrize("geography", ["global", "eu"])
def test_claude_on_bedrock(sim, open_client, monkeypatch, geography):
    monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", sim.url)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "simulated")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "simulated")
    client = open_client(claude_platform="bedrock", bedrock_geography=geography)
    sim.queue(Fault.rate_limit(0.01))
    sent = run_a_loop(sim, client)
    assert sent.model == f"{geography}.anthropic.claude-sonnet-5-6"
    assert sent.headers["authorization"].startswith("AWS4-HMAC-SHA256")
    assert "x-api-key" not in sent.headers
    sim.script = replies(Fault.mid_stream_error())
    assert client.run(agent(), "Go").result().text == "done"


@pytest.mark.parametrize("region", ["global", "eu"])
def test_claude_on_vertex(sim, open_client, monkeypatch, region):
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{sim.url}/v1")
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "project")
    monkeypatch.setenv("CLOUD_ML_REGION", region)
    sent = run_a_loop(sim, open_client(claude_platform="vertex"))
    assert sent.headers["authorization"] == "Bearer simulated"


@pytest.mark.parametrize("location", ["global", "eu"])
def test_gemini_on_vertex(sim, open_client, clock, monkeypatch, location):
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", sim.url)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "project")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    # The budget has room for a cache only by the provider's count of the prompt.
    tight = {"max_tokens": 100, "budget": Budget(usd_per_run=0.019), "instructions": prose(2_400)}
    sent = run_a_loop(
        sim, open_client(), model=FLASH, cache=CachePolicy(explicit="always"), **tight
    )
    assert sent.body["cachedContent"].startswith(f"projects/project/locations/{location}/")
    assert sent.headers["authorization"] == "Bearer simulated"
    assert "x-goog-api-key" not in sent.headers and not sim.gemini_caches


@pytest.mark.parametrize(
    ("model", "platform", "missing"),
    [
        (FLASH, "anthropic", "GEMINI_API_KEY"),
        ("claude-sonnet-5-6", "bedrock", "AWS_REGION"),
        ("claude-sonnet-5-6", "vertex", "ANTHROPIC_VERTEX_PROJECT_ID"),
    ],
)
def test_missing_configuration_is_named(sim, open_client, monkeypatch, model, platform, missing):
    monkeypatch.delenv(missing, raising=False)
    with pytest.raises(JobFailed, match=missing):
        open_client(claude_platform=platform).run(agent(model=model), "Go").result()


def test_the_catalogue_records_what_a_platform_lacks():
    direct, bedrock = (
        Catalogue(platforms=where)["claude-haiku-4-5"]
        for where in (Platforms(), Platforms("bedrock", "us"))
    )
    assert direct.diagnostics and direct.counts_tokens and direct.deferred_tools
    assert not (bedrock.diagnostics or bedrock.counts_tokens or bedrock.deferred_tools)
    assert bedrock.api_name == "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    assert bedrock.prices[0].cache_read == pytest.approx(1.1 * direct.prices[0].cache_read)


def test_a_new_model_is_described_in_the_environment(sim, open_client, monkeypatch):
    monkeypatch.setenv(
        "WARMFRONT_MODELS",
        """{"house-flash": {"like": "gemini-3.8-flash", "api_name": "gemini-9", "max_output": 900,
        "prices": {"input": 7, "output": 9, "cache_read": 1,
                   "cache_write_5m": 7, "cache_write_1h": 7}}}""",
    )
    sim.models["gemini-9"] = Model(Prices(input=7, output=9, cache_read=1))
    client = open_client()
    result = client.run(agent(model="house-flash"), "Go").result()
    assert result.usage.usd == pytest.approx(sim.usd)
    assert sim.calls[0].request.body["generationConfig"] == {"maxOutputTokens": 900}
    with pytest.raises(InvalidRequest, match="WARMFRONT_MODELS"):
        client.run(agent(model="gemini-9"), "Go")


@pytest.mark.parametrize("models", [(SONNET, FLASH), (FLASH, SONNET)], ids="-".join)
def test_a_run_goes_on_in_its_tool_round_when_an_alias_changes_provider(sim, open_client, models):
    before, after = (open_client(models={"main": {"like": m, "api_name": m}}) for m in models)
    sim.script = replies(*calls_to("page", 3, thinking=prose(80)))
    reader = agent(model="main", instructions="Read.", tools=[page], max_steps=2)
    job = before.run(reader, "Read")
    with pytest.raises(JobFailed, match="max_steps"):
        job.result()
    assert after.job(job.id).resume(reader).result().text == "done"
    assert [call.model for call in sim.calls] == [models[0]] * 2 + [models[1]] * 2
    assert sim.calls[2].request.tool_results and not sim.rejections


def test_a_silent_stream_times_out_without_a_deadline_on_the_reply(sim, open_client):
    sim.script = replies(Fault.stall(600))
    assert open_client(stall_seconds=0.5).run(agent(model=FLASH), "Go").result().text == "done"
    assert "x-server-timeout" not in sim.calls[-1].request.headers


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({}, None),
        ({"thinking": "adaptive"}, {"includeThoughts": True}),
        ({"effort": "max"}, {"thinkingLevel": "HIGH"}),
        ({"thinking": "disabled"}, {"thinkingBudget": 0}),
        ({"thinking": 2048, "effort": "low"}, {"thinkingBudget": 2048, "includeThoughts": True}),
    ],
)
def test_thinking_and_effort_on_gemini(deployment, fields, sent):
    sim, client = deployment
    client.run(agent(model=FLASH, **fields), "Go").result()
    assert sim.calls[-1].request.body["generationConfig"].get("thinkingConfig") == sent


def assembled(*parts):
    assembly = Assembly(CallMonitor(None, None), ())
    for part in parts:
        assembly.add({"candidates": [{"content": {"parts": [part]}}]})
    assembly.add({"candidates": [{"finishReason": "STOP"}], "usageMetadata": None})
    return assembly.completion()


def replayed(blocks, provider):
    entries = [Entry(0, "reply", blocks, provider=provider)]
    request = Request(Catalogue()[FLASH], Head("", Prefix()), entries, 1, bytes)
    return body_of(request)["contents"][0]["parts"]


def test_signatures_return_on_the_parts_that_they_came_on():
    calls = [{"functionCall": {"id": name, "name": "page", "args": {}}} for name in "ab"]
    calls[0]["thoughtSignature"] = "second"
    summary, signature = {"text": "Hm.", "thought": True}, {"text": "", "thoughtSignature": "first"}
    blocks = assembled(summary, {"text": "Read"}, {"text": "ing."}, signature, *calls).blocks
    assert replayed(blocks, "gemini") == [{"text": "Reading.", "thoughtSignature": "first"}, *calls]


def test_another_providers_thinking_is_never_sent():
    blocks = (Thinking("Hm.", "claude's"), Text("Reading."), ToolCall("a", "page", {}))
    assert [part.get("thoughtSignature") for part in replayed(blocks, "anthropic")] == [
        None,
        UNSIGNED,
    ]


def test_calls_get_ids_that_every_provider_accepts():
    ids = [{}, {"id": "a"}, {"id": "a"}, {"id": "not/portable"}]
    blocks = assembled(*({"functionCall": {"name": "page", **given}} for given in ids)).blocks
    blocks = with_legal_calls(blocks, [])
    assert len({block.id for block in blocks}) == 4 and all(b.id.isalnum() for b in blocks)
    assert assembled({"functionCall": {"name": "page", "args": [1]}}).stop == "malformed"
