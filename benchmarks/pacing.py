"""A map under a simulated rate limit, beside a chat: how much is used, refused and waited."""

import argparse
import contextlib
import os
import statistics
import tempfile
import time

from warmfront import Agent, Client, Pipeline, Step, WaitTimeout
from warmfront.simulator import Quota, Simulator

AGENT = Agent(name="sorter", model="claude-sonnet-5-6", max_tokens=100)
STEP = Step("sort", agent=AGENT, map_over="items", task="Sort {{item}}", concurrency=100)


def measure(source: str, items: int, per_second: float, burst_seconds: float) -> None:
    quota = Quota(requests=60 * per_second, burst_seconds=burst_seconds, headers=source == "told")
    stated = {AGENT.model: {"requests_per_minute": quota.requests}} if source == "stated" else {}
    with Simulator(keep_requests=False) as sim, tempfile.TemporaryDirectory() as home:
        os.environ.update(sim.env())
        with Client(home=home, rate_limits=stated) as client:
            client.run(AGENT, "Warm up.").result(120)
            sim.quota, began, turns = quota, time.monotonic(), []
            job = client.submit(Pipeline(name="sort", steps=[STEP]), {"items": list(range(items))})
            while job.status == "running":
                sent = time.monotonic()
                client.session(AGENT).send("Hello.").result(120)
                turns.append(time.monotonic() - sent)
                with contextlib.suppress(WaitTimeout):
                    job.wait(3)
            seconds, calls = time.monotonic() - began, items + len(turns)
            job.result()
    used = calls / per_second / (seconds + burst_seconds)
    print(
        f"{source}: {calls} calls in {seconds:.0f} s, {used:.0%} of the limit, "
        f"{quota.refused} refused; a chat turn took {statistics.median(turns):.2f} s, "
        f"and {max(turns):.2f} s at most"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=["learned", "told", "stated"])
    parser.add_argument("--items", type=int, default=400)
    parser.add_argument("--per-second", type=float, default=5)
    parser.add_argument("--burst-seconds", type=float, default=1)
    options = parser.parse_args()
    for name in options.sources:
        measure(name, options.items, options.per_second, options.burst_seconds)
