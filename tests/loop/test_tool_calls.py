import asyncio
import datetime
import threading
import time

import pytest
from pydantic import BaseModel

from support.pictures import picture
from support.scripts import agent, replies, steps_of
from warmfront import Attachment, Tool, tool
from warmfront.simulator import ToolCall

PNG = picture("chart.png")


def results_of(client, sim, tools, calls, **options):
    sim.script = replies(calls)
    assert client.run(agent(tools=tools), "Go.", **options).result(30).text == "done"
    assert not sim.rejections
    return sim.calls[-1].request.tool_results


class Order(BaseModel):
    sku: str
    due: datetime.date


def test_arguments_arrive_as_their_annotated_types(client, sim):
    @tool
    async def place(order: Order, copies: int = 1) -> dict:
        """Place an order.

        Args:
            copies: How many.
        """
        await asyncio.sleep(0)
        return {"weekday": order.due.weekday(), "copies": copies, "due": order.due}

    call = ToolCall("place", {"order": {"sku": "a", "due": "2027-01-04"}})
    [result] = results_of(client, sim, [place], call)

    assert result.text == '{"weekday":0,"copies":1,"due":"2027-01-04"}'
    shown = next(t for t in sim.calls[0].request.body["tools"] if t["name"] == "place")
    assert shown["description"] == "Place an order."
    assert shown["input_schema"]["properties"]["copies"]["description"] == "How many."


def test_calls_run_side_by_side_and_answer_in_call_order(client, sim):
    everyone = threading.Barrier(3, timeout=20)

    @tool
    def meet(n: int) -> int:
        everyone.wait()
        time.sleep(0.02 * (3 - n))
        return n

    results = results_of(client, sim, [meet], [ToolCall("meet", {"n": n}) for n in range(3)])
    assert [result.text for result in results] == ["0", "1", "2"]


def test_writes_to_files_keep_their_order(client, sim):
    order = []

    @tool(kind="file_write")
    def write(n: int) -> None:
        time.sleep(0.02 * (3 - n))
        order.append(n)

    results_of(client, sim, [write], [ToolCall("write", {"n": n}) for n in range(3)])
    assert order == [0, 1, 2]


def test_every_kind_of_failure_goes_back_to_the_model(client, sim):
    release = threading.Event()

    @tool
    def divide(by: int) -> float:
        return 1 / by

    @tool(timeout_seconds=0.05)
    def hang() -> None:
        release.wait(30)

    @tool
    def leave() -> None:
        raise SystemExit(3)

    calls = [("divide", {"by": "x"}), ("divide", {"by": 0}), ("hang", {}), ("leave", {})]
    calls += [("divid", {})]
    results = results_of(client, sim, [divide, hang, leave], [ToolCall(*call) for call in calls])
    release.set()

    assert all(result.is_error for result in results)
    expected = ["$.by", "ZeroDivisionError", "Timed out", "SystemExit", "Did you mean 'divide'"]
    assert [said in r.text for said, r in zip(expected, results, strict=True)] == [True] * 5


def test_a_tool_cannot_change_the_history_through_its_arguments(client, sim):
    spoil = Tool("spoil", "", {"type": "object"}, lambda items: items.clear())
    results_of(client, sim, [spoil], ToolCall("spoil", {"items": ["kept"]}))
    assert "kept" in sim.calls[-1].request.text


@pytest.mark.parametrize("value", ["", "  \n", None, "\ud800\0"])
def test_odd_results_make_valid_requests(client, sim, value):
    [result] = results_of(client, sim, [Tool("odd", function=lambda: value)], ToolCall("odd", {}))
    assert not result.is_error


def test_a_tool_above_the_senders_trust_is_refused_when_called(client, sim):
    wiped = []
    wipe = Tool("wipe", function=lambda: wiped.append(1), trust="admin")

    [refusal] = results_of(client, sim, [wipe], ToolCall("wipe", {}))
    assert ("admin trust" in refusal.text, wiped) == (True, [])
    assert "wipe" not in sim.calls[0].request.tools

    results_of(client, sim, [wipe], ToolCall("wipe", {}), trust="admin")
    assert wiped == [1]


def test_attachments_are_sent_and_stored_once(client, sim):
    draw = Tool("draw", function=lambda: ["Here.", PNG], kind="image")
    pdf = Attachment(b"%PDF /Type /Page", "application/pdf")
    results_of(client, sim, [draw], ToolCall("draw", {}), attachments=[PNG, pdf])

    asked, _, answered = (m["content"] for m in steps_of(sim)[-1].request.body["messages"])
    assert [block["type"] for block in asked] == ["text", "image", "document", "text"]
    assert [block["type"] for block in answered[0]["content"]] == ["text", "image"]
    redis = client.store.db.client
    assert [redis.get(name) for name in redis.keys("wf:blob:*")].count(PNG.data) == 1
