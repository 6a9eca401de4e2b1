import asyncio
import threading
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import ValidationError

from support.scripts import agent, replies
from warmfront import (
    AsyncClient,
    AsyncJob,
    AsyncSession,
    Client,
    InvalidRequest,
    Job,
    Session,
    WaitTimeout,
    tool,
)
from warmfront.shared.store.connection import Connection
from warmfront.simulator import Reply, ToolCall


@pytest.mark.parametrize(
    ("plain", "threaded"), [(Client, AsyncClient), (Job, AsyncJob), (Session, AsyncSession)]
)
def test_every_method_has_its_async_form(plain, threaded):
    public = {name for name in dir(plain) if not name.startswith("_") and "async" not in name}
    assert public - {"store"} <= set(dir(threaded))


def test_a_chat_runs_without_redis_being_called_on_the_event_loop(sim, monkeypatch):
    threads, patiently = set(), Connection.patiently

    def noting(*arguments):
        threads.add(threading.current_thread())
        return patiently(*arguments)

    monkeypatch.setattr(Connection, "patiently", noting)

    @tool(approval=True)
    def refund() -> str:
        return "ok"

    sim.script = replies(ToolCall("refund"), "Refunded.", "Again.")

    async def main():
        async with AsyncClient() as client:
            chat = client.session(
                agent(tools=[refund]), history=[{"role": "user", "content": "Hi"}]
            )
            job = await chat.send("Refund.")
            assert await job.wait(30) == await job.status() == "waiting"
            with pytest.raises(WaitTimeout):
                await job.result(0.05)
            await job.approve(by="lead")
            assert "".join([event.text async for event in job.events()]) == "Refunded."
            other = await chat.fork(before=job)
            assert (await (await other.send("Refund."))).text == "Again."
            assert [message.text for message in await other.history(2)] == ["Refund.", "Again."]
            with pytest.raises(InvalidRequest, match="history"):
                await client.session(agent(), history="Hi")
            jobs = [await client.run(agent(), f"Task {n}") for n in range(20)]
            assert {result.text for result in await asyncio.gather(*jobs)} == {"done"}

    asyncio.run(main())
    assert threads and threading.current_thread() not in threads


def test_events_tell_thinking_and_a_sub_agent_from_the_answer(sim, client):
    task = ToolCall("delegate", {"tasks": [{"agent": "clerk", "task": "Look."}]})
    sim.script = replies(task, "A clerk's note.", Reply("The answer.", thinking="Let me see."))
    job = client.run(agent(delegates=[agent(name="clerk")], thinking="adaptive"), "Go.")
    events = list(job.events(timeout=30))
    assert "".join(event.text for event in events) == "The answer."
    spoken = {}
    for event in (one for one in events if one.type.endswith(".delta")):
        speaker = event.type, event.agent, event.delegated
        spoken[speaker] = spoken.get(speaker, "") + event.data["text"]
    assert spoken == {
        ("text.delta", "clerk", True): "A clerk's note.",
        ("thinking.delta", "agent", False): "Let me see.",
        ("text.delta", "agent", False): "The answer.",
    }


LONG = "12345678901234567890.12"


@dataclass
class Refund:
    usd: int


@dataclass
class Question:
    text: str


def test_a_result_has_any_type_that_pydantic_reads(sim, serve):
    cases = [
        (list[str], 'Here: ["a", "b"]', ["a", "b"]),
        (Refund | Question, '{"text": "Which?"}', Question("Which?")),
        (dict[str, tuple[int, int]], '{"a": [1, 2]}', {"a": (1, 2)}),
        (Literal["spam", "ham"], "ham\n", "ham"),
        (str, "Plain words.", "Plain words."),
        (int | None, "null", None),
        (tuple[Decimal, float], f"[{LONG}, {LONG}]", (Decimal(LONG), float(LONG))),
        (bool, "false", False),
    ]
    agents = [agent(name=f"a{n}", output=output) for n, (output, _, _) in enumerate(cases)]
    client = serve(*agents)
    for one, (_, answer, expected) in zip(agents, cases, strict=True):
        sim.script = lambda request, answer=answer: answer
        assert client.run(one, "Go.").result(30).data == expected


@pytest.mark.parametrize("output", ["list[str]", [str], 7, threading.Thread, print])
def test_what_is_no_type_is_refused(output):
    with pytest.raises(ValidationError, match="neither a JSON Schema nor a type"):
        agent(output=output)
