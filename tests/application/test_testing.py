import subprocess
import sys
from pathlib import Path

from warmfront.shared.definitions.agent import Agent, _Fields

ROOT = Path(__file__).parents[2]
THEIR_TESTS = """
import asyncio

import pytest

from warmfront import Agent, Budget, Client, Compaction, ContextPolicy, tool
from warmfront.simulator import Reply, ToolCall

pytest_plugins = ["warmfront.testing"]
BOT = Agent(name="bot", model="claude-sonnet-5-6", instructions="Be brief. " * 2000)


@pytest.mark.parametrize("n", range(3))
def test_each_test_begins_with_nothing(simulated, n):
    client = simulated.client
    assert (client.jobs(), client.usage().calls, simulated.simulator.calls) == ([], 0, [])
    slow = Reply("Slow. " * 99, decode_seconds=60, pieces=600)
    simulated.reply(ToolCall("number"), "Hello.", slow, "Unused")
    bot = BOT.replace(tools=[tool(lambda: n, name="number")])
    chat = client.session(bot, id="same")
    assert chat.send("Hi", idempotency_key="same").result(30).text == "Hello."
    assert [message.text for message in chat.history()] == ["Hi", "", str(n), "Hello."]
    assert simulated.simulator.calls[0].cache_read == 0
    next(event for event in chat.send("Left running").events() if event.text)
    if n == 1:
        client.close()


def test_a_summary_is_scripted(simulated):
    simulated.summarise_as("The customer is in Oslo.")
    context = ContextPolicy(compaction=Compaction(context_tokens=12_000, keep_recent_messages=2))
    chat = simulated.client.session(BOT.replace(context=context))
    simulated.reply(*(f"Answer {n}. " * 400 for n in range(8)))
    assert [chat.send(f"Q{n}").result(30).text[:8] for n in range(8)][-1] == "Answer 7"
    assert "The customer is in Oslo." in simulated.simulator.calls[-1].request.text


def test_time_passes(simulated):
    simulated.client.session(BOT).send("Hi").result(30)
    simulated.advance(290)
    assert simulated.simulator.calls[-1].kind == "ping"


def test_async_and_own_clients_reach_the_simulator(simulated):
    async def ask():
        return await (await simulated.async_client.run(BOT, "Hi"))

    simulated.reply("One.", "Two.")
    assert asyncio.run(ask()).text == "One."
    with Client() as own:
        assert own.run(BOT, "Hi").result(30).text == "Two."
"""

TYPED = """
from typing import assert_type

from warmfront import Agent, AsyncClient, Client

names = Agent(name="a", model="m", output=list[str])
either = Agent(name="a", model="m", output=int | None)
assert_type(Client().run(names, "").result().data, list[str])
assert_type(Client().session(either).fork().send("").result().data, int | None)


async def main(client: AsyncClient) -> None:
    assert_type((await (await client.session(names).send(""))).data, list[str])
    assert_type(await (await client.run(either, "")).cancel(), bool)
"""


def run(folder, *command):
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_fixture_serves_a_users_own_tests(tmp_path, monkeypatch):
    monkeypatch.setenv("WARMFRONT_REDIS_URL", "not even a URL")
    (tmp_path / "test_bot.py").write_text(THEIR_TESTS)
    assert "6 passed" in run(tmp_path, "pytest", "-q", "--durations=0")


def test_a_type_checker_knows_a_results_type(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    assert "Success" in run(ROOT, "mypy", tmp_path / "typed.py")  # There it finds the lint's cache.


def test_a_type_checker_knows_every_field_of_an_agent():
    assert {"output", *_Fields.__annotations__} == set(Agent.model_fields)
