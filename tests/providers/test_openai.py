"""What is particular to OpenAI: reasoning items, breakpoints, lifetimes, strict schemas, tiers."""

from typing import Literal

import pytest
from pydantic import BaseModel

from support import scripts
from support.scripts import calls_to, pings_of, prose, replies, steps_of
from support.servers import GPT
from support.waiting import events_of
from warmfront import (
    CachePolicy,
    InvalidRequest,
    JobFailed,
    ModelSettings,
    Tool,
    tool,
)
from warmfront.shared.catalogue import Catalogue
from warmfront.simulator import Fault, Reply, Simulator, ToolCall
from warmfront.workers.providers.openai.strict import strict_schema


def agent(**fields):
    return scripts.agent(**{"model": GPT, **fields})


@tool
def page(n: int) -> str:
    """One page of a book."""
    return prose(600, f"p{n}")


def breakpoints_in(call):
    items = call.request.body["input"]
    parts = [part for item in items for part in item.get("content", item.get("output", ()))]
    marks = (part.get("prompt_cache_breakpoint") for part in parts if isinstance(part, dict))
    return [mark["ttl"] for mark in marks if mark]


def test_the_catalogue_and_the_simulator_agree_on_prices():
    catalogue = Catalogue()
    for name, model in Simulator().models.items():
        for tokens in (1_000, 300_000) if name.startswith("gpt-6") else ():
            ours = catalogue[name].rates(tokens).model_dump(exclude={"above_tokens"})
            assert ours == pytest.approx(vars(model.prices_for(tokens))), name
    assert catalogue["gpt-5.4-mini-2026-03-17"].prices[0].cache_write_5m == 0.75


def test_reasoning_and_phases_go_back_and_each_call_reads_the_last(deployment):
    sim, client = deployment
    first = Reply("Looking.", [ToolCall("page", {"n": 0})], thinking=prose(700))
    sim.script = replies(first, *calls_to("page", 6, start=1), Reply(""), "Seen.")
    chat = client.session(agent(tools=[page], instructions=""))
    chat.send(prose(1500, "question")).result()
    chat.send("And?").result()
    calls, body = steps_of(sim), sim.calls[-1].request.body
    assert [call.cache_read for call in calls[1:]] == [call.prompt for call in calls[:-1]]
    assert calls[1].prompt - calls[0].prompt > 700 + 600
    said = [(item["phase"], item["content"]) for item in body["input"] if "phase" in item]
    assert said == [("commentary", "Looking."), ("final_answer", "Seen.")]
    assert body["store"] is False and not any("id" in item for item in body["input"])
    assert chat.usage().usd == pytest.approx(sum(call.usd for call in sim.calls))


def test_only_what_may_be_read_again_is_written(deployment):
    sim, client = deployment
    client.run(agent(instructions=prose(1500, "shared")), prose(3000, "once")).result()
    client.run(agent(cache=CachePolicy(enabled=False)), prose(3000, "never")).result()
    assert 1500 <= sim.calls[0].cache_write_5m < 1600 and sim.calls[1].cache_write_5m == 0


def test_tools_alone_are_a_shared_prefix(deployment):
    sim, client = deployment
    manual = Tool("manual", prose(1500, "manual"), {"type": "object"}, lambda: "")
    for task in ("One", "Two"):
        client.run(agent(instructions="", tools=[manual]), task).result()
    assert sim.calls[1].cache_read > 1500


def test_an_earlier_model_caches_by_itself(deployment):
    sim, client = deployment
    chat = client.session(agent(model="gpt-5.4-mini"))
    results = [chat.send(text).result() for text in ("One", "Two")]
    assert results[1].usage.cache_read >= sim.calls[0].prompt
    assert chat.usage().usd == pytest.approx(sum(call.usd for call in sim.calls))
    assert len({call.request.body["prompt_cache_key"] for call in sim.calls}) == 1


def test_a_cache_is_left_alone_for_half_an_hour_and_then_pinged(sim, clock, client):
    @tool
    def build() -> str:
        """Takes long."""
        clock.advance(3 * 3600)
        return "built"

    chat = client.session(agent(instructions=prose(20_000), tools=[build]))
    chat.send("Hello").result()
    clock.advance(25 * 60)
    assert not pings_of(sim)
    sim.script = replies(ToolCall("build"))
    chat.send("Build").result()
    assert all(call.cache_read > 20_000 for call in sim.calls[1:])
    assert len(pings_of(sim)) == 6 and not events_of(chat, "cache.break")
    assert chat.usage().usd == pytest.approx(sim.usd)


@pytest.mark.parametrize(("minutes", "ttl"), [(20, "30m"), (120, "12h")])
def test_a_lifetime_is_chosen_by_the_gaps_between_uses(sim, clock, client, minutes, ttl):
    for number in range(7):
        client.run(agent(), f"Task {number}").result()
        clock.now += minutes * 60
    assert breakpoints_in(sim.calls[-1]) == [ttl] and sim.calls[-1].cache_read >= 1500
    assert client.usage().usd == pytest.approx(sim.usd)


def test_reasoning_that_is_refused_is_dropped(sim, client, monkeypatch):
    monkeypatch.setattr("warmfront.simulator.openai.responses.seal", lambda *_: "Zm9yZWlnbg")
    sim.script = replies(*calls_to("page", 1))
    assert client.run(agent(tools=[page]), "Read").result().text == "done"
    assert ["encrypted content" in said for said in sim.rejections] == [True]


def test_an_unknown_item_goes_back_unchanged(deployment):
    sim, client = deployment
    item = {"type": "future_call", "id": "fu_1", "result": {"rows": [1, 2]}}
    sim.script = replies(Reply("One.", blocks=[item]))
    chat = client.session(agent())
    assert [chat.send("Go").result().text for _ in range(2)] == ["One.", "done"]
    assert item in sim.calls[-1].request.body["input"]


def test_settings_are_sent_or_refused_by_name(deployment):
    sim, client = deployment
    settings = ModelSettings(
        tool_choice="page",
        parallel_tool_calls=False,
        extra_headers={"x-team": "blue"},
        extra_body={"reasoning": {"summary": "auto"}},
    )
    sim.script = replies(*calls_to("page", 1))
    client.run(agent(tools=[page], settings=settings, effort="low"), "Go").result()
    first, second = (call.request for call in sim.calls)
    assert first.body["tool_choice"] == {"type": "function", "name": "page"}
    assert "tool_choice" not in second.body and second.body["parallel_tool_calls"] is False
    assert second.body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert second.headers["x-team"] == "blue"
    with pytest.raises(InvalidRequest, match="stop_sequences"):
        client.run(agent(settings=ModelSettings(stop_sequences=["END"])), "Go")


class Line(BaseModel):
    kind: Literal[1, 2]
    note: str | None = None


class Order(BaseModel):
    lines: list[Line]
    count: int = 1


def test_a_schema_is_enforced_beside_tools(deployment):
    sim, client = deployment
    sim.script = replies('{"lines": [{"kind": 2, "note": null}], "count": 1}')
    result = client.run(agent(output=Order, tools=[page]), "Go").result()
    assert result.data == Order(lines=[Line(kind=2)])
    assert sim.calls[0].request.body["text"]["format"]["schema"]["required"] == ["lines", "count"]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"type": "string"}},
        {"type": "object", "additionalProperties": {"type": "integer"}},
        {"type": "object", "properties": {"email": {"type": "string"}}},
    ],
    ids=["a list", "free keys", "a value that could only be invented"],
)
def test_a_schema_that_strict_mode_would_narrow_is_left_to_the_prompt(schema):
    assert strict_schema(schema) is None


def test_a_missing_key_is_named(sim, monkeypatch, open_client):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(JobFailed, match="Set OPENAI_API_KEY"):
        open_client().run(agent(), "Go").result()


def test_a_filter_in_a_stream_is_final(deployment):
    sim, client = deployment
    sim.script = replies(Fault.content_filter())
    with pytest.raises(JobFailed, match="content filtering"):
        client.run(agent(), "Go").result()
    assert len(sim.calls) == 1
