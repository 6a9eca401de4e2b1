"""Limits, and input that breaks encoders."""

import datetime as dt
import re
import sys
import uuid
from pathlib import Path

import pytest

from support.pictures import image_bytes
from support.scripts import agent
from warmfront import (
    Attachment,
    ContextPolicy,
    InvalidRequest,
    JobFailed,
    LimitExceeded,
    Pipeline,
    SessionClosed,
    Step,
    Tool,
    layer,
)
from warmfront.shared import limits
from warmfront.simulator import ToolCall

ODD = "a\ud800b\x00c"
CLEAN = "a\ufffdb\x00c"
AGENT = agent()
MAP = Pipeline(name="map", steps=[Step("each", agent=AGENT, task="{{item}}", map_over="items")])


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_what_passes_a_limit_is_refused_and_nothing_is_stored(client):
    loop = []
    loop.append(loop)
    picture = Attachment(data=image_bytes(), media_type="image/png")
    for request in (
        lambda: client.run(AGENT, "x" * (limits.MESSAGE_CHARS + 1)),
        lambda: client.run(AGENT, "x", retrieved=["x" * limits.MESSAGE_CHARS]),
        lambda: client.run(AGENT, "x", metadata={"deep": nested(100_000)}),
        lambda: client.submit(MAP, {"items": loop}),
    ):
        with pytest.raises(LimitExceeded, match=r"limit is|levels deep"):
            request()
    for request in (
        lambda: client.run(AGENT, "x", attachments=[picture] * (limits.ATTACHMENTS + 1)),
        lambda: client.run(AGENT, "x", labels={str(n): "x" for n in range(limits.LABELS + 1)}),
        lambda: client.submit(MAP, {"items": [0] * (limits.MAP_ITEMS + 1)}),
        lambda: client.run(AGENT, b"bytes"),
        lambda: client.run(AGENT, "x", metadata={"object": object()}),
        *(lambda name=name: client.session(AGENT, name) for name in ("", ODD, "x" * 257, 7)),
    ):
        with pytest.raises(InvalidRequest):
            request()
    with pytest.raises(ValueError, match=str(limits.PIPELINE_STEPS)):
        Pipeline(name="long", steps=MAP.steps * (limits.PIPELINE_STEPS + 1))
    assert client.store.db.client.keys() == [b"wf:format"]


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "reliability.md").read_text()
    stated = {name: n for n, name in re.findall(r"\| ([\d,]+) \| `([A-Z_]+)` \|", page)}
    assert stated == {name: f"{n:,}" for name, n in vars(limits).items() if name.isupper()}


def test_odd_messages_inputs_and_replies_arrive_whole(client, sim):
    sim.script = lambda request: request.user_text
    day, name = dt.date(2031, 2, 3), uuid.UUID(int=7)
    data = {"odd": {ODD: day, 7: b"bytes"}, "id": name, "big": 2**70, "nan": float("nan")}

    text = client.run(agent(instructions=ODD), ODD, metadata=data, retrieved=[ODD]).result(30).text
    assert all(str(part) in text for part in (CLEAN, day, name, 2**70, "bytes"))
    items = client.submit(MAP, {"items": [ODD, day, data]}).result(30).outputs["each"].items
    assert CLEAN in items[0].text and str(day) in items[1].text and str(name) in items[2].text
    assert not sim.rejections


def test_no_tool_result_takes_the_worker_down(client, sim):
    loop = {}
    loop["self"] = loop

    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    def fail(error):
        raise error

    async def leave():
        sys.exit(1)

    async def fine():
        return "fine"

    functions = {
        "text": lambda: ODD,
        "raw": lambda: b"\xff\x00",
        "data": lambda: {1: dt.date(2031, 2, 3), ODD: {b"ok"}},
        "huge": lambda: "x" * (limits.RESULT_CHARS + 1),
        "deep": lambda: nested(100_000),
        "loop": lambda: loop,
        "odd_error": lambda: fail(ValueError(ODD)),
        "unprintable": lambda: fail(Unprintable()),
        "exit": sys.exit,
        "async_exit": leave,
    }
    tools = [Tool(name, function=f, timeout_seconds=1e300) for name, f in functions.items()]
    sim.queue([ToolCall(name) for name in functions], ToolCall("fine"))
    chat = client.session(agent(tools=[*tools, Tool("fine", function=fine)]))

    chat.send("Go.").result(60)
    results = {result.name: result for result in sim.calls[1].request.tool_results}
    assert {name for name, r in results.items() if not r.is_error} == {"text", "data"}
    assert results["text"].text == CLEAN
    assert "the limit is 16,000,000" in results["huge"].text
    assert sim.calls[2].request.tool_results[0].text == "fine"


def test_a_layer_that_exits_fails_its_job_and_nothing_else(client):
    def leave(scene):
        sys.exit(ODD)

    context = ContextPolicy(min_tokens=0, max_tokens=1, layers=[layer(leave)])
    with pytest.raises(JobFailed, match="SystemExit"):
        client.run(agent(context=context), "Go.").result(30)
    assert client.run(AGENT, "Go.").result(30).status == "succeeded"


def test_odd_ids_never_reach_another_session(client, sim):
    task = client.run(AGENT, "A task.")
    ids = ["a", "a:", "a:log", "wf:log:a", "*", "a*", "{a}", "../a", "a b", "á", "a|step|usd", "%s"]
    for job in [client.session(AGENT, name).send(f"For {name}.") for name in ids] + [task]:
        job.result(30)
    client.session(id="*").delete()

    for name in ids:
        asked = [m.text for m in client.session(id=name).history() if m.role == "user"]
        assert asked == ([] if name == "*" else [f"For {name}."])
    for reserved in (f"{task.id}.0.0", f"{'0' * 20}.0.0"):
        with pytest.raises(SessionClosed):
            client.session(AGENT, reserved).send("Let me in.")
