"""`ModelSettings` and enforced schemas, on Claude and Gemini."""

import json
from typing import Literal

import pytest
from hypothesis import given, strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from support.scripts import SONNET, agent, pings_of, prose, replies, steps_of
from support.waiting import events_of
from warmfront import (
    Agent,
    InvalidRequest,
    JobFailed,
    ModelSettings,
    Pipeline,
    Step,
    ToolPolicy,
    WebSearch,
    tool,
)
from warmfront.simulator import Reply, ToolCall
from warmfront.simulator.claude.output_format import check_format
from warmfront.simulator.samples import sample_of
from warmfront.simulator.serving.errors import ApiError
from warmfront.workers.providers.output_schema import CLOSED, Dialect, enforceable

HAIKU, FLASH, LITE = "claude-haiku-5-5", "gemini-3.8-flash", "gemini-3.1-flash-lite"


class Verdict(BaseModel):
    kind: Literal["small", "large"]
    score: int = Field(ge=1, le=5)
    note: str | None = None


class Tree(BaseModel):
    name: str
    children: list["Tree"]


VERDICT = '{"kind": "small", "score": 2}'


@tool
def lookup(key: str) -> str:
    """Looks a key up."""
    return f"value of {key}"


def schema_sent(call):
    body = call.request.body
    on_claude = body.get("output_config", {}).get("format", {}).get("schema")
    return on_claude or body.get("generationConfig", {}).get("responseJsonSchema")


@pytest.mark.parametrize("model", [SONNET, FLASH])
def test_stops_headers_and_extra_fields_reach_the_provider(deployment, model):
    sim, client = deployment
    sim.script = replies("One. END Two.")
    extra = {"metadata": {"user_id": "7"}} if model == SONNET else {"generationConfig": {"x": 1}}
    settings = ModelSettings(
        stop_sequences=["END"], extra_headers={"x-team": "a"}, extra_body=extra
    )
    assert client.run(agent(model=model, settings=settings), "Go").result().text == "One. "
    request = steps_of(sim)[-1].request
    assert request.headers["x-team"] == "a"
    if model == SONNET:
        assert request.body["metadata"] == {"user_id": "7"}
    else:
        assert request.body["generationConfig"].keys() == {"maxOutputTokens", "stopSequences", "x"}


def test_sampling_goes_to_a_model_that_takes_it(deployment):
    sim, client = deployment
    settings = ModelSettings(temperature=0, top_k=5, seed=3)
    client.run(agent(model=LITE, settings=settings), "Go").result()
    config = steps_of(sim)[-1].request.body["generationConfig"]
    assert (config["temperature"], config["topK"], config["seed"]) == (0, 5, 3)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (
            {"settings": {"temperature": 0, "top_p": 1}},
            "sonnet-5-6 does not take temperature, top_p",
        ),
        ({"model": LITE, "fallback": [FLASH], "settings": {"top_k": 3}}, "3.8-flash .* top_k"),
        ({"settings": {"tool_choice": "required"}, "tools": [lookup]}, "tool_choice='required'"),
        ({"model": HAIKU, "settings": {"tool_choice": "lookuo"}, "tools": [lookup]}, "'lookup'"),
        ({"model": FLASH, "settings": {"parallel_tool_calls": False}}, "parallel_tool_calls"),
        ({"model": FLASH, "settings": {"stop_sequences": list("abcdef")}}, "at most 5"),
        ({"settings": {"stop_sequences": ["\n"]}}, "white space"),
        ({"model": FLASH, "server_tools": [WebSearch(max_uses=2)]}, "web_search to max_uses"),
        ({"fallback": ["claude-sonet-5-6"]}, "Unknown model"),
        ({"delegates": [agent(name="aide", settings={"seed": 1})]}, "'aide'.* seed"),
    ],
)
def test_what_a_model_lacks_is_refused_at_submit(deployment, fields, said):
    sim, client = deployment
    refused = agent(**fields)
    with pytest.raises(InvalidRequest, match=said):
        client.run(refused, "Go")
    with pytest.raises(InvalidRequest, match=said):
        client.submit(Pipeline(name="p", steps=[Step("s", agent=refused, task="Go")]))
    assert sim.calls == []


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"extra_headers": {"Authorization": "Bearer hunter2"}}, "looks like a secret"),
        ({"extra_headers": {"x-note": "${OPENAI_API_KEY}"}}, "cannot pass on OPENAI_API_KEY"),
        ({"extra_headers": {"x-note": "a\r\nhost: b"}}, "printable ASCII"),
        ({"extra_headers": {"Host": "b"}}, "not a header that can be set"),
        ({"extra_body": {"max_tokens": 99_999}}, "'max_tokens' decides"),
        ({"extra_body": {"generationConfig": {"candidateCount": 8}}}, "'candidateCount' decides"),
        ({"extra_body": {"generationConfig": None}}, "holds the output limit"),
        ({"extra_body": {"best_of": 4}}, "'best_of' decides"),
        ({"extra_body": {"auth": {"key": "sk-ant-hunter2-hunter2"}}}, "looks like a key"),
        ({"extra_headers": {"x-note": "${NOTE:-hunter2}"}}, "must write a variable as"),
        ({"stop_sequences": [""]}, "cannot be empty"),
    ],
)
def test_settings_that_would_leak_or_overspend_are_refused(fields, said):
    with pytest.raises(ValidationError, match=said) as refused:
        ModelSettings(**fields)
    assert "hunter2" not in str(refused.value)


def test_a_secret_header_stays_on_the_worker(open_client, sim, monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", "s3cret-value-123")
    client = open_client()
    bot = agent(settings=ModelSettings(extra_headers={"x-gateway-token": "T ${GATEWAY_TOKEN}"}))
    client.run(bot, "Go").result()
    assert steps_of(sim)[-1].request.headers["x-gateway-token"] == "T s3cret-value-123"
    assert "s3cret" not in bot.model_dump_json()

    def quote_it(request):
        raise RuntimeError(request.headers["x-gateway-token"])

    sim.script = quote_it
    job = open_client(provider_attempts=1).run(bot, "Go")
    with pytest.raises(JobFailed, match=r"T \*\*\*"):
        job.result()
    assert "s3cret" not in str(list(job.events()))

    with pytest.raises(JobFailed, match="needs UNSET_TOKEN in the worker's environment"):
        client.run(agent(settings={"extra_headers": {"x-a": "${UNSET_TOKEN}"}}), "Go").result()


@pytest.mark.parametrize("model", [HAIKU, FLASH])
def test_a_forced_tool_binds_the_first_step_only_and_is_never_deferred(deployment, model):
    sim, client = deployment
    sim.script = replies(ToolCall("lookup", {"key": "a"}))
    fields = {"tools": [lookup], "tool_policy": ToolPolicy(defer_above_tokens=0)}
    client.run(agent(model=model, settings={"tool_choice": "lookup"}, **fields), "Go").result()
    first, second = (
        c.request.body.get("tool_choice") or c.request.body.get("toolConfig") for c in steps_of(sim)
    )
    assert ("lookup" in json.dumps(first), second) == (True, None)
    assert "lookup" in steps_of(sim)[0].request.tools


def test_a_setting_that_spoils_the_cache_is_named_and_a_stop_spoils_nothing(deployment):
    _, client = deployment
    bot = agent(tools=[lookup])
    client.session(bot, "spoil").send(prose(6_000)).result()
    stops = client.session(bot.replace(settings={"stop_sequences": ["END"]}), "spoil").send("And?")
    assert stops.result().usage.cache_read > 6_000
    job = client.session(bot.replace(settings={"tool_choice": "none"}), "spoil").send("And?")
    job.result()
    (found,) = job.report().breaks
    assert (found.data["cause"], found.data["detail"]) == ("settings_changed", "tool_choice")


@pytest.mark.parametrize("model", [SONNET, FLASH])
@pytest.mark.parametrize(
    ("output", "answer"),
    [(Verdict, VERDICT), (list[str], '["a"]'), (Verdict | list[int], "[1]")],
)
def test_a_schema_is_enforced_beside_tools(deployment, model, output, answer):
    sim, client = deployment
    sim.script = replies(ToolCall("lookup", {"key": "a"}), answer)
    result = client.run(agent(model=model, output=output, tools=[lookup]), "Go").result()
    assert result.data == TypeAdapter(output).validate_json(answer)
    assert schema_sent(steps_of(sim)[0]) == schema_sent(steps_of(sim)[1]) is not None


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"output": dict[str, int]}, '{"a": 1}'),
        ({"output": Tree}, '{"name": "a", "children": []}'),
        ({"output": Verdict, "settings": {"citations": True}}, VERDICT),
        ({"output": Verdict, "settings": {"enforce_schema": False}}, VERDICT),
        ({"output": Verdict, "server_tools": ["web_search"]}, VERDICT),
    ],
)
def test_the_prompt_alone_asks_for_what_claude_cannot_enforce(deployment, fields, answer):
    sim, client = deployment
    sim.script = replies(answer)
    assert client.run(agent(**fields), "Go").result().data
    assert schema_sent(steps_of(sim)[0]) is None


def test_a_rule_that_is_not_enforced_is_still_checked(deployment):
    sim, client = deployment
    sim.script = replies('{"kind": "small", "score": 9}', VERDICT)
    assert client.run(agent(output=Verdict), "Go").result().data.score == 2


def test_an_answer_that_was_cut_off_goes_on_without_the_schema(deployment):
    sim, client = deployment
    sim.script = replies(Reply(VERDICT[:12], stop_reason="max_tokens"), VERDICT[12:])
    assert client.run(agent(output=Verdict), "Go").result().data.score == 2
    assert [bool(schema_sent(call)) for call in sim.calls] == [True, False]


def test_a_refused_schema_costs_one_free_call_once(deployment, monkeypatch):
    sim, client = deployment
    refusals = []

    def refuse(output_format, cites):
        refusals.append(output_format)
        raise ApiError(400, "Schema is too complex for compilation.")

    monkeypatch.setattr("warmfront.simulator.claude.prompt.check_format", refuse)
    sim.script = lambda request: "[true]"
    for _ in range(2):
        assert client.run(agent(output=list[bool]), "Go").result().data == [True]
    assert (len(refusals), len(sim.calls)) == (1, 2)


def test_steps_of_two_types_share_a_cache_until_an_answer_is_invalid(deployment):
    sim, client = deployment
    sim.script = replies("A draft.", "No JSON.", VERDICT)
    writer = Agent(name="writer", model=SONNET, instructions=prose(3_000, "mixed"))
    steps = [
        Step("draft", agent=writer, task="Write"),
        Step("judge", agent=writer, task="Judge {{draft}}", needs=["draft"], output=Verdict),
    ]
    assert client.submit(Pipeline(name="p", steps=steps)).result().data.score == 2
    assert [bool(schema_sent(call)) for call in sim.calls] == [False, False, True]
    assert steps_of(sim)[1].cache_read >= 3_000


def test_a_typed_chat_is_kept_warm(client, sim, clock):
    sim.script = lambda request: VERDICT
    chat = client.session(agent(output=Verdict, instructions=prose(30_000)))
    chat.send("One").result()
    clock.advance(420)
    job = chat.send("Two")
    assert job.result().usage.cache_read > 30_000
    assert [ping.cache_read > 30_000 for ping in pings_of(sim)] == [True]
    assert client.usage().usd == pytest.approx(sim.usd)
    assert events_of(job, "cache.break") == []


@pytest.mark.parametrize("name", ["", "look up!"])
def test_an_illegal_name_from_gemini_is_answered_as_an_unknown_tool(deployment, name):
    sim, client = deployment
    sim.script = replies(Reply(tool_calls=[ToolCall(name, {"key": "\ud800"})], thinking="Hm."))
    assert client.run(agent(model=FLASH, tools=[lookup]), "Go").result().text == "done"
    assert [result.is_error for result in steps_of(sim)[1].request.tool_results] == [True]


_leaves = st.sampled_from(
    [
        {"type": "string", "minLength": 1},
        {"type": "integer", "maximum": 3},
        {"type": ["boolean", "null"]},
        {"enum": ["a", 1]},
        {"const": "k"},
        {"$ref": "#/$defs/Flag"},
        {"type": "object"},
        {},
    ]
)
_schemas = st.recursive(
    _leaves,
    lambda inner: st.one_of(
        inner.map(lambda item: {"type": "array", "items": item, "maxItems": 4}),
        st.lists(inner, min_size=1, max_size=3).map(lambda some: {"anyOf": some}),
        st.dictionaries(st.sampled_from(["type", "$ref", "minimum"]), inner, min_size=1).map(
            lambda fields: {"type": "object", "properties": fields, "required": list(fields)}
        ),
    ),
    max_leaves=6,
)


@given(_schemas)
def test_a_reduced_schema_is_taken_and_keeps_the_shape(inner):
    schema = {**inner, "$defs": {"Flag": {"type": "boolean"}}}
    loose = enforceable(schema, Dialect(closed=False))
    assert loose is not None
    if closed := enforceable(schema, CLOSED):
        check_format({"schema": closed}, cites=False)
    for reduced in filter(None, [closed, loose]):
        value = sample_of(reduced, reduced)
        assert Draft202012Validator(reduced).is_valid(value)
        assert Draft202012Validator(schema).is_valid(value)


def test_a_headers_secret_is_blanked_in_a_tools_result(open_client, sim, monkeypatch):
    monkeypatch.setenv("GATEWAY", "s3cret-value-123")
    monkeypatch.setenv("REGION", "eu-west-1")
    sim.script = replies(ToolCall("lookup", {"key": "s3cret-value-123 in eu-west-1"}))
    headers = {"x-gateway-token": "${GATEWAY}", "x-region": "${REGION}"}
    open_client().run(agent(tools=[lookup], settings={"extra_headers": headers}), "Go").result()
    assert steps_of(sim)[-1].request.tool_results[0].text == "value of *** in eu-west-1"


def test_a_field_that_a_schema_only_requires_is_an_answer(deployment):
    sim, client = deployment
    sim.script = replies('{"id": 1}')
    output = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["id"]}
    assert client.run(agent(output=output), "Go").result().data == {"id": 1}
