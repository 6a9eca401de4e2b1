"""What an application feels: the event loop's lag under many streams, forks, and its own tests."""

import argparse
import asyncio
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import cluster_of, embedded

from warmfront import Agent, AsyncClient
from warmfront.simulator import Reply

BOT = Agent(name="bot", model="claude-sonnet-5-6", instructions="Be helpful. " * 600)
ANSWER = "A sentence of an answer. " * 100
TICK_SECONDS = 0.005
THEIR_TEST = """
import pytest
from warmfront import Agent, tool
from warmfront.simulator import ToolCall

pytest_plugins = ["warmfront.testing"]

@pytest.mark.parametrize("n", range({tests}))
def test_bot(simulated, n):
    simulated.reply(ToolCall("find"), "Found.")
    bot = Agent(name="bot", model="claude-sonnet-5-6", tools=[tool(lambda: n, name="find")])
    assert simulated.client.run(bot, "Find it.").result().text == "Found."
"""


async def stream_all(url, streams):
    """Runs in a process of its own, as a web server does."""
    lags, firsts = [], []

    async def tick():
        while True:
            due = time.perf_counter() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            lags.append(time.perf_counter() - due)

    async def chat(client, n):
        began, pieces = time.perf_counter(), []
        async for event in (await client.session(BOT, tenant=f"t{n}").send("Hello")).events():
            if event.text and not pieces:
                firsts.append(time.perf_counter() - began)
            pieces += [event.text] if event.text else []
        assert "".join(pieces) == ANSWER
        return len(pieces)

    async with AsyncClient(redis_url=url or None, concurrency=streams) as client:
        await chat(client, "warm")
        firsts.clear()
        ticking, began = asyncio.create_task(tick()), time.perf_counter()
        pieces = await asyncio.gather(*(chat(client, n) for n in range(streams)))
        ticking.cancel()
    cuts = statistics.quantiles(lags, n=100)
    print(
        f"{'cluster' if url else 'embedded'}: {streams} streams, {sum(pieces):,} pieces in "
        f"{time.perf_counter() - began:.1f} s. Lag: median {cuts[49] * 1000:.1f} ms, p99 "
        f"{cuts[98] * 1000:.1f} ms, most {max(lags) * 1000:.0f} ms. "
        f"First text after {statistics.median(firsts):.2f} s (median)."
    )


def streams(count):
    with cluster_of(0, None) as (cluster, _, sim), tempfile.TemporaryDirectory() as home:
        # Twenty pieces a second, as a live model streams.
        sim.script = lambda request: Reply(ANSWER, decode_seconds=8, pieces=160)
        cluster.start_workers(2, WARMFRONT_CONCURRENCY=str(count // 2))
        for url in (cluster.url, ""):
            command = [sys.executable, __file__, "--streams", str(count), "--child", url]
            subprocess.run(command, env={**cluster.environment, "WARMFRONT_HOME": home}, check=True)


def forks():
    with embedded() as (client, _, _):
        for length in (20, 2_000, 20_000):
            roles = ("user", "assistant") * (length // 2)
            history = [
                {"role": role, "content": f"{n} {ANSWER[:400]}"} for n, role in enumerate(roles)
            ]
            began = time.perf_counter()
            chat = client.session(BOT, history=history)
            imported, middle = time.perf_counter() - began, chat.history(1, after=length // 2)[0]
            at_end = [_seconds(chat.fork) for _ in range(100)]
            halfway = [_seconds(chat.fork, before=middle) for _ in range(100)]
            paging = [_seconds(chat.history, 20) for _ in range(20)]
            print(
                f"{length:>6,} messages: import {imported * 1000:.0f} ms; fork {_ms(at_end)} at "
                f"the end, {_ms(halfway)} halfway; last 20 messages {_ms(paging)}"
            )


def fixture():
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "test_bot.py").write_text(THEIR_TEST.format(tests=50))
        command = [sys.executable, "-m", "pytest", "-vv", "--durations=0"]
        report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    seconds = [0.0] * 50
    for took, n in re.findall(r"([\d.]+)s \w+ +test_bot.py::test_bot\[(\d+)\]", report.stdout):
        seconds[int(n)] += float(took)
    print(f"A test with a tool round: the first {seconds[0]:.1f} s, then {_ms(seconds[1:-1])}")


def _seconds(function, *arguments, **keywords):
    began = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - began


def _ms(seconds):
    return f"{statistics.median(seconds) * 1000:.1f} ms"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child is not None:
        asyncio.run(stream_all(options.child, options.streams))
    else:
        streams(options.streams)
        forks()
        fixture()
