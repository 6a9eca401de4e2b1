from __future__ import annotations

import asyncio
import sys
import threading

import pytest
from pydantic import BaseModel

import warmfront.simulator
from support.scripts import agent, replies
from support.stored import all_stored
from warmfront import (
    InvalidRequest,
    Pipeline,
    RunContext,
    Step,
    Tool,
    resource,
    tool,
)
from warmfront.simulator import Reply, ToolCall


class Customer(BaseModel):
    user_id: int


def test_tools_and_sub_agents_learn_who_is_asking_and_nobody_else_does(sim, serve):
    seen = []

    @tool(binding="test")
    def orders(ctx: RunContext, status: str = "open") -> str:
        seen.append(ctx)
        ctx.deps["token"] = "changed"
        return "two"

    clerk = agent(name="clerk", tools=[orders])
    bot = agent(tools=[orders], delegates=[clerk])
    task = {"tasks": [{"agent": "clerk", "task": "Look."}]}
    sim.script = replies(ToolCall("orders"), ToolCall("delegate", task), ToolCall("orders"))
    client = serve(bot)
    chat = client.session(bot, id="t-7", tenant="acme", deps={"token": "hush-hush", "user": 1})
    job = chat.send("My orders?", deps={"user": 7})
    job.result(30)

    assert list(orders.input_schema["properties"]) == ["status"]
    assert [(c.deps["user"], c.tenant, c.session_id, c.job_id, c.agent) for c in seen] == [
        (7, "acme", "t-7", job.id, "agent"),
        (7, "acme", "t-7", job.id, "clerk"),
    ]
    assert seen[0].call_id != seen[1].call_id
    assert not any("hush-hush" in str(call.request.body) for call in sim.calls)
    assert "hush-hush" not in all_stored(client, but=("wf:blob:",))
    assert "changed" not in repr(seen)
    assert "hush-hush" in all_stored(client)
    job.delete()
    assert "hush-hush" not in all_stored(client)


def test_typed_deps_are_validated_and_a_model_cannot_forge_the_context(sim, client):
    def whose(ctx: RunContext[Customer]) -> int:
        return ctx.deps.user_id

    by_hand = Tool("by_hand", "", {"type": "object"}, whose)
    bot = agent(tools=[whose, by_hand])
    forged = ToolCall("by_hand", {"ctx": {"deps": {"user_id": 1}}})
    sim.script = replies(Reply(tool_calls=[ToolCall("whose"), forged]), "done", ToolCall("whose"))
    client.run(bot, "Who?", deps=Customer(user_id=7)).result(30)
    assert [result.text for result in sim.calls[-1].request.tool_results] == ["7", "7"]

    client.run(bot, "Who?", deps={"user_id": "hush-hush"}).result(30)
    (result,) = sim.calls[-1].request.tool_results
    assert result.is_error and "user_id" in result.text and "hush" not in result.text


def test_a_pipeline_has_deps_and_they_count_for_its_idempotency_key(sim, client):
    def whose(ctx: RunContext) -> int:
        return ctx.deps["user"]

    sim.script = replies(ToolCall("whose"), lambda request: request.tool_results[0].text)
    pipeline = Pipeline(name="p", steps=[Step("s", agent=agent(tools=[whose]), task="Who?")])
    job = client.submit(pipeline, deps={"user": 7}, idempotency_key="k")
    assert job.result(30).text == "7"
    assert [message.role for message in job.transcript("s")][-2:] == ["tool", "assistant"]
    with pytest.raises(InvalidRequest, match="different request"):
        client.submit(pipeline, deps={"user": 8}, idempotency_key="k")
    with pytest.raises(InvalidRequest, match="deps cannot be stored as JSON"):
        client.submit(pipeline, deps={"pool": threading.Lock()})


def test_a_call_keeps_its_id_when_it_is_tried_again(sim, client):
    ids, began, release = [], threading.Event(), threading.Event()

    @tool(idempotent=True)
    def pay(ctx: RunContext) -> str:
        ids.append(ctx.call_id)
        began.set()
        return "paid" if len(ids) > 1 or release.wait(30) else ""

    sim.script = replies(ToolCall("pay"), ToolCall("pay"))
    job = client.run(agent(tools=[pay]), "Pay twice.")
    assert began.wait(30)
    job.cancel()
    job.resume().result(30)
    release.set()
    assert ids[0] == ids[1] != ids[2]


def test_a_resource_opens_once_on_the_tools_loop_and_closes_at_shutdown(sim, client):
    log = []

    @resource
    async def pool():
        log.append("tried")
        if len(log) == 1:
            raise ConnectionError("not yet")
        await asyncio.sleep(0.01)
        yield asyncio.get_running_loop()
        log.append("pool closed")

    @resource
    def cache():
        yield object()
        log.append("cache closed")

    async def query(ctx: RunContext, n: int) -> list:
        return [await ctx.resource(pool) is asyncio.get_running_loop(), id(ctx.resource(cache))]

    many = Reply(tool_calls=[ToolCall("query", {"n": n}) for n in range(4)])
    sim.script = replies(ToolCall("query", {"n": 9}), many)
    client.run(agent(tools=[query]), "Go.").result(30)
    assert "not yet" in sim.calls[1].request.tool_results[0].text
    (text,) = {result.text for result in sim.calls[2].request.tool_results}
    assert text.startswith("[true")
    assert log == ["tried", "tried"]
    client.close()
    assert log[2:] == ["pool closed", "cache closed"]


def test_a_plain_function_is_told_that_it_cannot_use_an_async_resource():
    @resource
    async def pool():
        yield

    with pytest.raises(InvalidRequest, match="'pool' is async"):
        RunContext().resource(pool)


def test_a_star_import_shadows_nothing_that_a_program_may_have_imported():
    assert not set(warmfront.__all__) & {*sys.stdlib_module_names, *warmfront.simulator.__all__} - {
        "Prices"
    }
