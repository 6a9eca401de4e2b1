"""Tenants, agents and programs that share a store do not reach one another's data."""

import asyncio
import functools
import runpy
import sqlite3
import threading
import time
import types

import pytest

from support.pipelines import bare_agent, failure_of
from support.scripts import replies
from warmfront import Budget, BudgetExceeded, InvalidRequest, Tenant, tool
from warmfront.shared.redaction import Redactor
from warmfront.simulator import ToolCall
from warmfront.workers.tools.execution import invocation


def module_of(**values):
    module = types.ModuleType("app")
    vars(module).update(values)
    return module


def orders(user: int) -> str:
    """The user's orders."""
    return f"orders of {user}"


@pytest.mark.parametrize(
    "operation", ["history", "trace", "usage", "job_ids", "exists", "close", "delete"]
)
def test_another_tenant_cannot_touch_a_session(client, operation):
    chat = client.session(bare_agent(), "t-1", tenant="acme")
    chat.send("Hi").result(30)
    stranger = client.session(bare_agent(), "t-1", tenant="other")
    for attempt in (getattr(stranger, operation), lambda: stranger.send("Hi")):
        with pytest.raises(InvalidRequest, match="another tenant's"):
            attempt()
    assert len(chat.history()) == 2


def test_a_message_with_no_tenant_counts_against_its_sessions_tenant(client, sim):
    bot = bare_agent(max_tokens=100)
    acme = Tenant("acme", Budget(usd_per_day=0.01))
    client.session(bot, "t-1", tenant=acme).send("Hi").result(30)
    client.session(bot, "t-1").send("More").result(30)
    assert client.usage(tenant="acme").usd == pytest.approx(sim.usd)
    job = client.session(bot, "t-1").send("word " * 9_000)
    assert failure_of(job, BudgetExceeded).failure.details["scope"] == "tenant"


def test_another_agent_gets_a_session_only_by_asking_for_it(client, sim):
    client.session(bare_agent("sales", instructions="Sell."), "7").send("Hi").result(30)
    support = bare_agent("support", instructions="Help.")
    with pytest.raises(InvalidRequest, match="another agent's"):
        client.session(support, "7").send("Hi")
    client.session(support, "7", repin=True).send("Hi").result(30)
    assert sim.calls[-1].request.system.startswith("Help.")


def test_labels_are_matched_whole(client):
    job = client.run(bare_agent(), "Hi", labels={"a=b": "c"})
    assert client.jobs(labels={"a": "b=c"}) == []
    assert [record.id for record in client.jobs(labels={"a=b": "c"})] == [job.id]


def test_a_tool_bound_to_other_values_is_refused_by_name(cluster, sim):
    def bot(user):
        return bare_agent(tools=[tool(functools.partial(orders, user=user))])

    cluster.start_inner_worker(module_of(bot=bot(1)))
    client = cluster.client()
    assert "'orders'" in str(failure_of(client.run(bot(2), "Hi")))
    sim.script = replies(ToolCall("orders", {}))
    client.run(bot(1), "Hi").result(30)
    assert sim.calls[-1].request.tool_results[0].text == "orders of 1"


def test_a_tool_that_holds_a_connection_must_be_the_workers_own(cluster, sim, tmp_path):
    (path := tmp_path / "shop.py").write_text(
        "import sqlite3\n"
        "from warmfront import Tool\n"
        "def make(connection):\n"
        "    return Tool('orders', function=lambda: repr(connection))\n"
        "shared = make(sqlite3.connect(':memory:'))\n"
    )
    workers, clients = runpy.run_path(path), runpy.run_path(path)
    cluster.start_inner_worker(module_of(bot=bare_agent(tools=[workers["shared"]])))
    client, own = cluster.client(), clients["make"](sqlite3.connect(tmp_path / "bob.db"))
    assert client.run(bare_agent(tools=[clients["shared"]]), "Hi").result(30).text
    assert "bound to other values" in str(failure_of(client.run(bare_agent(tools=[own]), "Hi")))


def test_the_workers_approval_holds_against_an_older_client(cluster, sim):
    cluster.start_inner_worker(module_of(bot=bare_agent(tools=[tool(approval=True)(orders)])))
    sim.script = replies(ToolCall("orders", {"user": 1}))
    assert cluster.client().run(bare_agent(tools=[orders]), "Hi").wait(30) == "waiting"


def test_a_worker_that_lacks_a_tool_leaves_the_run_for_a_newer_one(cluster, sim):
    cluster.start_inner_worker(module_of(bot=bare_agent()), upgrade_patience_seconds=60)
    newer = bare_agent(tools=[orders])
    job = cluster.client().run(newer, "Hi")
    waiting = next(event for event in job.events(timeout=30) if event.type == "run.waiting")
    assert waiting.data["reason"] == "upgrade"
    cluster.start_inner_worker(module_of(bot=newer))
    assert job.result(30).status == "succeeded"


@pytest.mark.parametrize(
    "error",
    [
        "401 for https://api.test/v1?api_key=hunter2hunter2",
        "could not connect to postgres://app:hunter2hunter2@db/shop",
        "headers={'Authorization': 'Bearer hunter2hunter2'}",
        "{'password': 'two words hunter2'}",
        '{"accessToken":"hunter2"}',
        "DB_PASS=hunter2",
        "Command ['mysql', '--password', 'hunter2'] failed",
        "Cookie: theme=dark; sessionid=hunter2",
        "postgres://bob:p@ss/hunter2@db/shop",
    ],
)
def test_a_secret_in_an_exception_reaches_neither_provider_nor_history(client, sim, error):
    def call_out() -> str:
        raise RuntimeError(error)

    sim.script = replies(ToolCall("call_out", {}))
    chat = client.session(bare_agent(tools=[call_out]))
    chat.send("Go").result(30)
    shown = sim.calls[-1].request.text
    assert "RuntimeError" in shown and "hunter2" not in shown + repr(chat.history())


def test_secrets_of_the_environment_are_blanked_and_ordinary_words_are_not():
    redactor = Redactor({"SHOP_TOKEN": "t0ps3cr3t", "AUTH_MODE": "simple"})
    for plain in ("Unexpected token: '}'", "GET http://host:8080/users/a@b.test failed"):
        assert redactor.error(plain) == plain
    assert redactor.error("simple login with t0ps3cr3t failed") == "simple login with *** failed"


def test_an_async_tool_that_blocks_does_not_time_others_out(client, sim):
    blocking, release = threading.Event(), threading.Event()

    async def hog() -> str:
        blocking.set()
        release.wait(30)
        return "hogged"

    @tool(timeout_seconds=0.5)
    async def quick() -> str:
        await asyncio.sleep(0.01)
        return "quick"

    sim.script = lambda r: r.tool_results[0].text if r.tool_results else ToolCall(r.last_text, {})
    bot = bare_agent(tools=[hog, quick])
    first = client.run(bot, "hog")
    assert blocking.wait(30)
    assert client.run(bot, "quick").result(30).text == "quick"
    release.set()
    assert first.result(30).text == "hogged"


def test_threads_that_timed_out_are_bounded(client, sim, monkeypatch):
    monkeypatch.setattr(invocation, "STUCK_CALLS", 2)
    release, starts = threading.Event(), []

    @tool(timeout_seconds=0.05)
    def hang(n: int) -> str:
        starts.append(time.monotonic())
        return str(release.wait(30))

    sim.script = replies(*(ToolCall("hang", {"n": n}) for n in range(4)))
    client.run(bare_agent(tools=[hang]), "Go").result(30)
    release.set()
    assert len(starts) == 2 and "still hang" in sim.calls[-1].request.tool_results[0].text
