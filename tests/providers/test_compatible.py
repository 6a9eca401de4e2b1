"""Servers that speak Chat Completions: their entries, their keys and their dialects."""

import json

import pytest
from pydantic import BaseModel

from support import scripts
from support.scripts import calls_to, prose, replies, steps_of
from support.servers import LOCAL, serve_local
from support.waiting import events_of
from warmfront import Client, InvalidRequest, JobFailed, ModelSettings, Tool
from warmfront.simulator import Reply
from warmfront.simulator.serving.server import Server

ENTRY = {
    "provider": "openai-compatible",
    "base_url": "http://127.0.0.1:8080/v1",
    "window": 8192,
    "prices": {"input": 0, "output": 0},
}
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
OVERLAP = {"cached_tokens": 90, "cache_write_tokens": 90}
PAGE = Tool("page", "", {"type": "object"}, lambda **arguments: f"{arguments}" + prose(600))


def agent(**fields):
    return scripts.agent(**{"model": LOCAL, **fields})


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"base_url": None, "window": None}, "needs base_url and window"),
        ({"base_url": "localhost:8080"}, "must be an address"),
        ({"base_url": "http://me:secret@127.0.0.1/v1"}, "api_key_env"),
        ({"api_key_env": "OPENAI_API_KEY"}, "OpenAI alone"),
        ({"api_key_env": "sk-secret"}, "API_KEY_ENV"),
        ({"provider": "openai"}, "openai-compatible"),
    ],
)
def test_a_bad_entry_is_refused_by_name(changes, problem):
    with pytest.raises(InvalidRequest, match=problem) as refused:
        Client(models={LOCAL: ENTRY | changes})
    assert "secret" not in str(refused.value)


def test_a_server_gets_its_own_key_and_nothing_of_openais(sim, monkeypatch, open_client):
    theirs = ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID")
    for name in theirs:
        monkeypatch.setenv(f"OPENAI_{name}", "of-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-private: of-openai")
    monkeypatch.setenv("ROUTER_KEY", "of-the-router-1\n")
    entry = serve_local(sim)[LOCAL] | {"api_name": LOCAL}
    pasted = {"base_url": f"{sim.url}/v1/chat/completions/ ", "api_key_env": "ROUTER_KEY"}
    unset = {"api_key_env": "UNSET_KEY"}
    models = {LOCAL: entry, "keyed": entry | pasted, "unset": entry | unset}
    quoting = entry | pasted | {"api_name": "of-the-router-1"}
    client = open_client(models=models | {"quoting": quoting})
    leak = Tool("page", "", {"type": "object"}, lambda n: "KEY=of-the-router-1")
    sim.script = replies("done", *calls_to("page", 1))
    for model in (LOCAL, "keyed"):
        client.run(agent(model=model, tools=[leak]), "Go").result()
    bare, _, keyed = (call.request for call in sim.calls)
    assert (
        "authorization" not in bare.headers and "of-openai" not in f"{bare.headers}{keyed.headers}"
    )
    assert keyed.headers["authorization"] == "Bearer of-the-router-1"
    assert "of-the-router" not in keyed.text
    with pytest.raises(JobFailed, match=r"model: \*\*\* is not found"):
        client.run(agent(model="quoting"), "Go").result()
    with pytest.raises(JobFailed, match="Set UNSET_KEY"):
        client.run(agent(model="unset"), "Go").result()


def test_settings_and_a_schema_are_sent(deployment):
    class Verdict(BaseModel):
        score: int

    sim, client = deployment
    sim.script = lambda request: '{"score": 7} END and more'
    settings = ModelSettings(temperature=0, top_k=5, stop_sequences=[" END"])
    for tools in ([], [PAGE]):
        result = client.run(agent(output=Verdict, settings=settings, tools=tools), "Go").result()
        assert (result.data, result.text) == (Verdict(score=7), '{"score": 7}')
    plain, with_tools = (call.request.body for call in sim.calls)
    assert (plain["temperature"], plain["top_k"]) == (0, 5)
    assert plain["response_format"]["json_schema"]["strict"] and "response_format" not in with_tools
    assert "tools" not in plain
    sim.script = replies("Seven.", '{"score": 7}')
    client.run(agent(output=Verdict, tools=[PAGE]), "Go").result()
    corrected = sim.calls[-1].request.body
    assert "response_format" in corrected and corrected["tool_choice"] == "none"


@pytest.mark.parametrize("calls_tools", [True, False])
def test_recall_is_offered_once_something_has_left_the_prompt(sim, open_client, calls_tools):
    client = open_client(models=serve_local(sim, window=4_000, calls_tools=calls_tools))
    sim.script = replies()
    chat = client.session(agent(instructions="Listen."))
    for number in range(14):
        chat.send(prose(300, f"part{number}")).result()
    assert events_of(chat, "context.compacted")
    assert [call.request.tools for call in steps_of(sim)[::13]] == [[], ["recall"] * calls_tools]
    if not calls_tools:
        with pytest.raises(InvalidRequest, match="cannot call tools"):
            client.run(agent(tools=[PAGE]), "Go")


def test_a_free_model_keeps_its_history_until_its_window_is_full(sim, open_client):
    free = {"input": 0, "output": 0, "cache_read": 0}
    client = open_client(models=serve_local(sim, window=45_000, prices=free))
    sim.script = replies(*calls_to("page", 70))
    job = client.run(agent(tools=[PAGE]), "Read")
    assert job.result().usage.usd == 0 and sim.rejections == []
    sizes = [call.prompt for call in steps_of(sim)]
    assert sizes[:50] == sorted(sizes[:50]) and sizes[-1] < max(sizes) and sizes[49] > 30_000
    assert not events_of(job, "model.request.failed")


def test_a_message_that_nearly_fills_the_window_stays_whole(sim, open_client):
    client, message = open_client(models=serve_local(sim, window=8192)), prose(7000)
    client.run(agent(instructions="Read."), message).result()
    assert message.strip() in sim.calls[0].request.text and sim.rejections == []


def test_claude_behind_a_gateway_gets_markers(sim, open_client):
    client = open_client(models=serve_local(sim, like=scripts.SONNET))
    sim.script = replies(Reply("Hello"))
    client.session(agent()).send("Hi").result()
    messages = sim.calls[0].request.body["messages"]
    assert ["cache_control" in message["content"][-1] for message in messages] == [True, True]


@pytest.fixture(scope="module")
def _canned(tmp_path_factory):
    answers, bodies = [], []

    def answer(exchange):
        bodies.append(exchange.json())
        sent = answers.pop(0) if answers else [delta("stop", content="done"), {"usage": USAGE}]
        if isinstance(sent, tuple):
            return exchange.send(*sent)
        exchange.start_stream("text/event-stream; charset=utf-8")
        lines = (f": waiting\r\n\r\ndata: {json.dumps(chunk)}\r\n\r\n" for chunk in sent)
        return exchange.write("".join(lines).encode(), last=True)

    server = Server("127.0.0.1", 0, answer)
    entry = {"base_url": f"http://127.0.0.1:{server.server_address[1]}/v1", "window": 100_000}
    entry["prices"] = {"input": 1, "output": 10}
    home = tmp_path_factory.mktemp("home")
    with Client(home=home, shutdown_seconds=2, models={LOCAL: ENTRY | entry}) as client:
        yield client, answers, bodies
    server.close()


@pytest.fixture
def served(_canned):
    """Runs a task on a server that gives these answers. Returns the result, and the requests."""
    client, answers, bodies = _canned

    def run(*given):
        answers[:], bodies[:] = given, []
        return client.run(agent(tools=[PAGE], instructions="Read."), "Go").result(), bodies

    return run


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def call(arguments, name="page", **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    "chunks",
    [
        [
            call('{"n"', index=0, id="a"),
            call('{"n"', index=1, id="b"),
            call(":1}", None, index=0),
            call(":2}", None, index=1),
        ],
        [call('{"n":1}', index=0, id="a"), call('{"n":2}', index=0, id="b")],
        [call('{"n":1}', id=""), call({"n": 2}, id="")],
        [call('{"n"', index=0, id="a"), call(":1}", index=0, id="a"), call('{"n":2}', index=1)],
    ],
    ids=["interleaved", "one index", "no index or id", "repeated name"],
)
def test_calls_are_told_apart(served, chunks):
    _, bodies = served([*chunks, delta("stop"), {"usage": USAGE}])
    *_, said, first, second = bodies[1]["messages"]
    assert [first["content"][:8], second["content"][:8]] == ["{'n': 1}", "{'n': 2}"]
    assert [c["id"] for c in said["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]


def detail(**fields):
    details = [{"type": "reasoning.text", "index": 0, **fields}]
    return delta(reasoning=fields.get("text"), reasoning_details=details)


@pytest.mark.parametrize(
    ("chunks", "returned"),
    [
        ([delta(reasoning="Let me"), delta(reasoning=" see")], {"reasoning": "Let me see"}),
        ([delta(reasoning="Hm", reasoning_content="Hm")], {"reasoning_content": "Hm"}),
        (
            [detail(text="Let me", signature=""), detail(text=" see"), detail(signature="s")],
            {
                "reasoning_details": [
                    {"type": "reasoning.text", "index": 0, "text": "Let me see", "signature": "s"}
                ]
            },
        ),
    ],
)
def test_reasoning_goes_back_as_it_came(served, chunks, returned):
    _, bodies = served([*chunks, call("", id="a"), delta("tool_calls"), {"usage": USAGE}])
    said = bodies[1]["messages"][-2]
    assert {name: value for name, value in said.items() if "reasoning" in name} == returned


@pytest.mark.parametrize(
    ("ending", "counts", "usd"),
    [
        ({"usage": USAGE | {"prompt_cache_hit_tokens": 64}}, (36, 64, 10), 200e-6),
        ({"usage": USAGE | {"prompt_tokens_details": OVERLAP}}, (0, 90, 10), 200e-6),
        ({"x_groq": {"usage": USAGE}}, (100, 0, 10), 200e-6),
        ({"usage": USAGE | {"completion_tokens": None}}, (100, 0, 2), 120e-6),
        ({"usage": USAGE | {"total_tokens": 150}}, (100, 0, 50), 600e-6),
        ({"usage": USAGE | {"cost": 0.001}, "error": {"code": 400}}, (100, 0, 10), 0.001),
    ],
)
def test_usage_is_found_where_each_server_puts_it(served, ending, counts, usd):
    usage = served([delta("stop", content="Hi"), ending])[0].usage
    assert (usage.uncached, usage.cache_read, usage.output) == counts
    assert usage.usd == pytest.approx(usd)


def test_a_whole_reply_with_no_usage_is_taken_and_charged(served):
    whole = {"choices": [{"message": {"content": "Hi \ud83d"}, "finish_reason": "stop"}]}
    result, _ = served((200, json.dumps(whole).encode()))
    assert result.text == "Hi \ufffd" and result.usage.prompt > 0 and result.usage.output > 0


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ((200, b"<html>", {"content-type": "text/html"}), "Check the model's base_url"),
        ((307, b"", {"location": "/elsewhere"}), "answered 307"),
        ((404, b"404 page not found"), "/v1/chat/completions answered 404"),
        ((200, b'{"ok": true}'), "not a chat completion"),
        ((500, {"error": {"message": "tools param requires --jinja flag"}}), "--jinja"),
        ([{"error": {"code": 402, "message": "Add credits"}}], "Add credits"),
    ],
)
def test_what_no_retry_mends_fails_at_once(served, answer, problem):
    with pytest.raises(JobFailed, match=problem):
        served(answer)


def test_a_cache_that_other_requests_fill_is_waited_out_with_nothing_cut(served):
    result, bodies = served(
        [{"error": {"code": 500, "message": "Context size has been exceeded."}}]
    )
    assert result.text == "done" and bodies[0] == bodies[1]


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("\n<think>Is 1 < 2? </thin</think>\n\nYes.", "Yes."),
        ("<think></think>Yes </think>.", "Yes </think>."),
        ("Write <think>a</think>.", "Write <think>a</think>."),
        (" <thing>", " <thing>"),
        ("<th", "<th"),
    ],
)
def test_reasoning_in_tags_is_not_part_of_the_answer(served, content, answer, size):
    pieces = [delta(content=content[n : n + size]) for n in range(0, len(content), size)]
    assert served([*pieces, delta("stop"), {"usage": USAGE}])[0].text == answer


def test_reasoning_in_tags_goes_back_in_them(served):
    said = "<think>Hm</think>\n\nLooking."
    _, bodies = served([delta(content=said), call("", id="a"), delta("stop"), {"usage": USAGE}])
    assert bodies[1]["messages"][-2]["content"] == said
