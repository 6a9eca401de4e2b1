"""Models that slip, tools that return odd things, and turns that must not break their session."""

import collections
import email
import itertools
import sqlite3

import numpy
import pandas
import pytest
from pydantic import BaseModel

from support.pictures import image_bytes, picture
from support.pipelines import REFUSAL, bare_agent, failure_of
from support.scripts import prose, replies
from warmfront import Attachment, CachePolicy, Tool, tool
from warmfront.shared.json_schema.mending import mended
from warmfront.shared.json_schema.validation import problems_with
from warmfront.simulator import Fault, Reply, ToolCall

GEMINI = "gemini-3.8-flash"


def result_of(client, sim, function, arguments=None):
    one = function if isinstance(function, Tool) else tool(function)
    sim.script = replies(ToolCall(one.name, arguments or {}))
    client.run(bare_agent(tools=[one]), "Go").result(30)
    return sim.calls[-1].request.tool_results[0]


def test_one_call_with_one_result_is_pointed_out_and_then_stopped(client, sim):
    def look() -> str:
        return "nothing"

    sim.script = lambda request: ToolCall("look", {})
    assert failure_of(client.run(bare_agent(tools=[look]), "Go")).failure.kind == "repeating"
    assert len(sim.calls) == 10 and "look 3 times" in sim.calls[3].request.text


def test_polling_whose_results_change_goes_on(client, sim):
    counter = itertools.count()

    def poll() -> int:
        return next(counter)

    sim.script = replies(*[ToolCall("poll", {})] * 12)
    assert client.run(bare_agent(tools=[poll]), "Go").result(30).text == "done"


def test_an_empty_reply_is_asked_for_again_and_never_succeeds(client, sim):
    sim.script = replies(Reply(""), "Here it is.")
    assert client.run(bare_agent(), "Go").result(30).text == "Here it is."
    sim.script = lambda request: Reply("")
    assert failure_of(client.run(bare_agent(), "Go")).failure.kind == "invalid_output"


@pytest.mark.parametrize(
    ("model", "fault"), [(GEMINI, Fault.daily_quota), ("claude-sonnet-5-6", Fault.content_filter)]
)
def test_a_final_error_is_not_tried_again(client, sim, model, fault):
    asked = []
    sim.script = lambda request: asked.append(request) or fault()
    failure_of(client.run(bare_agent().replace(model=model), "Go"))
    assert len(asked) == 1


def test_an_outage_is_waited_out_and_given_up_on_after_the_stated_time(open_client, sim):
    sim.queue(*[Fault.server_error()] * 3)
    assert open_client().run(bare_agent(), "Go").result(30).text
    sim.script = lambda request: Fault.server_error()
    error = failure_of(open_client(message_patience_seconds=0.5).run(bare_agent(), "Go"))
    assert error.failure.details == {"outage": True}


def rows():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("select 1 as id, 'x1500' as name").fetchall()


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: numpy.arange(3_000), ",1500,"),
        (lambda: pandas.DataFrame({"n": range(3_000)}), "[1500]"),
        (rows, '{"id":1,"name":"x1500"}'),
        (lambda: (n for n in range(3_000)), ",1500,"),
        (lambda: collections.deque(range(3_000)), ",1500,"),
        (lambda: None, "None"),
        (lambda: numpy.array(["2031-01-02"], "datetime64[ns]"), "2031-01-02"),
        (lambda: numpy.array([(1, 2.5)], [("id", int), ("usd", float)]), '[{"id":1,"usd":2.5}]'),
        (lambda: email.message_from_string("A: 1\nA: 2\n\nBody"), "A: 2\n\nBody"),
        (lambda: {1: "a", "1": "b"}, '[[1,"a"],["1","b"]]'),
        (lambda: [1, KeyError("x")], "KeyError"),
    ],
)
def test_what_a_tool_returns_arrives_whole(client, sim, make, shown):
    def read():
        return make()

    result = result_of(client, sim, read)
    assert shown in result.text and not result.is_error


def test_an_attachment_is_what_its_bytes_say():
    assert Attachment(image_bytes(kind="JPEG"), "image/png").media_type == "image/jpeg"
    with pytest.raises(ValueError, match="damaged"):
        Attachment(image_bytes(size=(64, 64), noisy=True)[:300])


def test_the_oldest_screenshots_are_shed_before_the_provider_refuses(client, sim):
    seeds = itertools.count()

    def shoot(n: int) -> list:
        return [picture(seed=next(seeds)) for _ in range(30)]

    sim.script = replies(*(ToolCall("shoot", {"n": n}) for n in range(5)))
    client.run(bare_agent(tools=[shoot]), "Go").result(60)
    last = sim.calls[-1].request.body["messages"][-1]["content"][0]["content"]
    assert sum(block["type"] == "image" for block in last) == 30 and not sim.rejections


def test_a_refused_turn_leaves_the_prompt(client, sim):
    sim.script = lambda request: REFUSAL if "forbidden" in request.text else "Fine."
    chat = client.session(bare_agent())
    chat.send("Hello").result(30)
    failure_of(chat.send("Something forbidden"))
    assert chat.send("Hello again").result(30).text == "Fine."
    assert "Something forbidden" in [message.text for message in chat.history()]


@pytest.mark.parametrize("name", ["x" * 300, "look up", "функция"])
def test_a_call_with_an_illegal_name_does_not_break_later_messages(client, sim, name):
    sim.script = replies(ToolCall(name, {}))
    chat = client.session(bare_agent())
    assert [chat.send(text).result(30).text for text in "ab"] == ["done", "done"]
    assert not sim.rejections


def test_a_schema_is_adapted_to_the_provider_and_checked_as_written(client, sim):
    branches = [
        {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
        {"properties": {"name": {"type": "string", "pattern": r"^\p{L}+$"}}, "required": ["name"]},
    ]
    find = Tool("find", "Finds.", {"oneOf": branches}, lambda **arguments: arguments)
    assert result_of(client, sim, find, {"name": "Zoë"}).text == '{"name":"Zoë"}'
    assert result_of(client, sim, find, {"name": "R2"}).is_error and not sim.rejections


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"tags": '["a"]'}, {"tags": ["a"]}),
        ({"limit": "5"}, {"limit": 5}),
        ({"limit": None}, {}),
        ({"limit": "many"}, {"limit": "many"}),
    ],
)
def test_slips_are_mended_only_where_one_reading_fits(sent, meant):
    properties = {"tags": {"type": "array"}, "limit": {"type": "integer"}}
    assert mended(sent, {"type": "object", "properties": properties}) == meant


def test_json_is_found_in_prose_without_another_call(client, sim):
    class Score(BaseModel):
        value: int

    sim.script = replies('Sure [1]! Here it is:\n{"value": 3}\nAnything else?')
    assert client.run(bare_agent(output=Score), "Go").result(30).data == Score(value=3)
    assert len(sim.calls) == 1


def test_an_answer_with_none_of_its_fields_is_asked_for_again(client, sim):
    class Found(BaseModel):
        n: int = 0

    sim.script = replies('{"result": {"n": 1}}', '{"n": 1}')
    assert client.run(bare_agent(output=Found), "Go").result(30).data.n == 1


def test_cents_and_nullable_values_fit():
    assert not problems_with(19.99, {"multipleOf": 0.01})
    assert problems_with(19.995, {"multipleOf": 0.01})
    assert not problems_with(None, {"type": "string", "nullable": True})


def test_a_filtered_reply_is_paid_for_once_through_an_explicit_cache(client, sim):
    sim.script = lambda request: Fault.content_filter()
    reader = bare_agent(instructions=prose(9_000), cache=CachePolicy(explicit="always"))
    failure_of(client.run(reader.replace(model=GEMINI), "Go"))
    assert [call.kind for call in sim.calls] == ["cache_create", "reply"]


def test_resume_takes_a_changed_model(client, sim):
    sim.queue(Fault.bad_key())
    job = client.run(bare_agent(), "Go")
    failure_of(job)
    job.resume(bare_agent().replace(model=GEMINI)).result(30)
    assert [call.model for call in sim.calls] == [GEMINI]


def test_a_write_does_not_overtake_one_that_waits_for_approval(client, sim):
    written = []
    careful = Tool("careful", function=lambda: written.append(1), kind="file_write", approval=True)
    quick = Tool("quick", function=lambda: written.append(2), kind="file_write")
    sim.script = replies([ToolCall("careful", {}), ToolCall("quick", {})])
    job = client.run(bare_agent(tools=[careful, quick]), "Go")
    assert job.wait(30) == "waiting" and not written
    job.approve()
    job.result(30)
    assert written == [1, 2]


def test_streamed_text_is_packed_and_replays_from_any_cursor(client, sim):
    sim.queue(Reply("word " * 400, decode_seconds=0.5))
    job = client.run(bare_agent(), "Go")
    text, live = job.result(30).text, list(job.events())
    client.store.events.pack_ended(0)
    assert client.store.db.client.xlen(f"wf:events:{job.id}") == 0
    assert list(job.events()) == live and list(job.events(live[2].id)) == live[3:]
    assert "".join(event.text for event in live) == text
