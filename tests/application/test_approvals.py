import threading

import pytest

from support.scripts import agent, replies
from support.waiting import wait_until
from warmfront import InvalidRequest, JobCancelled, WaitTimeout, tool
from warmfront.simulator import Reply, ToolCall


@tool(approval=lambda ctx, arguments: arguments["usd"] > ctx.deps["limit"])
def refund(order: str, usd: int) -> str:
    return f"Refunded {usd} on {order}."


BOT = agent(tools=[refund])


def refunds(*amounts):
    return Reply(tool_calls=[ToolCall("refund", {"order": "A", "usd": usd}) for usd in amounts])


def test_an_approval_depends_on_the_arguments_changes_them_and_says_who_decided(sim, serve):
    sim.script = replies(refunds(20, 80))
    job = serve(BOT).run(BOT, "Refund.", deps={"limit": 50})
    assert job.wait(30) == "waiting"
    (approval,) = job.approvals()
    assert approval.arguments == {"order": "A", "usd": 80}
    with pytest.raises(InvalidRequest, match="do not fit refund"):
        job.approve(arguments={"usd": "lots"})
    job.approve(by="lead-7", arguments={"usd": 60}, note="Less shipping.")
    job.result(30)

    small, large = (result.text for result in sim.calls[-1].request.tool_results)
    assert small == "Refunded 20 on A."
    assert large.endswith("Refunded 60 on A.") and '{"usd":60} Less shipping.' in large
    decision = job.decisions()[approval.id]
    assert (decision.by, decision.changed) == ("lead-7", {"usd": 60})
    events = {event.type: event.data for event in job.events()}
    assert events["approval.decided"]["by"] == "lead-7"
    assert events["tool.started"]["arguments"] == {"order": "A", "usd": 60}
    assert events["tool.completed"]["preview"] == large


def test_a_rule_that_fails_leaves_the_call_to_a_person(sim, client):
    sim.script = replies(refunds(1))
    assert client.run(BOT, "Refund.").wait(30) == "waiting"


def test_a_rule_does_not_loosen_an_approval_that_the_other_side_always_wants():
    always = refund.model_copy(update={"conditional": False, "approval_rule": None})
    travelled = type(refund).model_validate_json(refund.model_dump_json())
    assert travelled.no_laxer_than(refund).approval_rule is refund.approval_rule
    for strict in (always.no_laxer_than(refund), refund.no_laxer_than(always)):
        assert strict.approval and strict.approval_rule is None
    lax = refund.model_copy(update={"approval": False, "conditional": False, "approval_rule": None})
    assert travelled.no_laxer_than(lax).approval


def test_a_message_behind_an_approval_says_so_and_an_interruption_goes_on(sim, serve):
    sim.script = replies(refunds(80), "As you wish.")
    chat = serve(BOT).session(BOT, deps={"limit": 50})
    first = chat.send("Refund.")
    assert first.wait(30) == "waiting"
    second = chat.send("Hello?")
    queued = next(event for event in second.events(timeout=30) if event.type == "job.queued")
    assert queued.data == {"behind": first.id, "reason": "approval"}
    with pytest.raises(WaitTimeout, match=f"behind job {first.id}, which waits for an approval"):
        second.result(0.05)

    assert chat.send("Never mind.", interrupt=True).result(30).text == "As you wish."
    assert (first.status, second.status, first.approvals()) == ("cancelled", "cancelled", [])
    assert "Hello?" in sim.calls[-1].request.text
    assert len(sim.calls) == 2 and sim.rejections == []


def test_an_interruption_keeps_what_had_been_said(sim, client):
    sim.script = replies(Reply("word " * 2000, decode_seconds=60, pieces=600), "Stopped.")
    chat = client.session(agent())
    first = chat.send("Go on and on.")
    next(event for event in first.events(timeout=30) if event.text)
    second = chat.send("Stop.", interrupt=True)
    assert second.result(30).text == "Stopped."
    with pytest.raises(JobCancelled) as caught:
        first.result(30)
    assert caught.value.failure.details == {"interrupted_by": second.id}
    assert [message.interrupted for message in chat.history()] == [False, True, False, False]


def test_quick_interruptions_lose_no_message(sim, client):
    chat = client.session(agent())
    jobs = []
    threads = [
        threading.Thread(target=lambda n=n: jobs.append(chat.send(f"part {n}", interrupt=True)))
        for n in range(6)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    wait_until(lambda: all(job.status != "running" for job in jobs))
    said = sorted(message.text for message in chat.history() if message.role == "user")
    assert said == [f"part {n}" for n in range(6)]
    assert client.job(chat.history()[-1].job).status == "succeeded"
