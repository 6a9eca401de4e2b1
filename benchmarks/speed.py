"""Warmfront's own cost in time, memory and Redis traffic, with a provider that answers at once.

    python benchmarks/speed.py [context length latency memory throughput streaming]

Redis and the workers are real processes. The client and the simulator share this one. Linux only.
"""

import argparse
import itertools
import statistics
import threading
import time

from rig import cluster_of, peak_megabytes, read_meters
from speed_app import READER

from support.scripts import SUMMARY, asks_for_summary
from warmfront import Pipeline, Step
from warmfront.simulator import Reply, ToolCall

WINDOW = 200
SESSIONS = 200


def fetch(page, chars=2_000):
    return ToolCall("fetch", {"page": page, "chars": chars})


def reading(steps, chars=2_000):
    """For sessions too short to be compacted, where the prompt tells the step."""
    return lambda request: fetch(request.step, chars) if request.step < steps - 1 else "Done."


def spread(seconds):
    ninetieth = statistics.quantiles(seconds, n=10)[-1]
    return f"median {statistics.median(seconds) * 1e3:.2f} ms, 90% under {ninetieth * 1e3:.2f} ms"


def costs(meters):
    return (
        f"worker CPU {meters.worker_cpu_seconds * 1e3:.1f} ms, "
        f"Redis CPU {meters.redis_cpu_seconds * 1e3:.2f} ms, "
        f"Redis traffic {meters.redis_bytes / 1e3:.1f} kB"
    )


def rates(meters):
    stored = f"stored {meters.redis_memory_bytes / 1e3:.1f} kB"
    return f"{1 / meters.seconds:.0f} calls/s; {costs(meters)}, {stored}"


def context():
    """The context engine's time per call, on a prompt that it must price and does not edit."""
    # The engine runs above min_tokens. With a dear summary and all results kept, nothing repays.
    for messages in (200, 1_000):
        with cluster_of(1, "speed_app") as (_, client, sim):
            sim.script = reading(messages // 2 + 25, chars=1_600)
            policy = READER.context.model_copy(update={"keep_results": messages // 4})
            job = client.run(READER.replace(context=policy), "Read.")
            calls = [e.data["context"] for e in job.events() if "context" in e.data]
            near = [
                c["duration_ms"] / 1e3 for c in calls if abs(c["session_depth"] - messages) < 40
            ]
            print(f"context engine at {messages} messages: {spread(near)}")


def length():
    """One run of 2,100 steps, and one chat of 2,100 turns."""
    for shape in ("run", "chat"):
        with cluster_of(1, "speed_app") as (cluster, client, sim):
            steps, readings = itertools.count(), {}

            def script(request, shape=shape, steps=steps, readings=readings, cluster=cluster):
                if asks_for_summary(request):
                    return SUMMARY
                if (step := next(steps)) % (WINDOW // 2) == 0:
                    readings[step] = read_meters(cluster)
                return fetch(step) if shape == "run" and step < 2_100 else f"Said {step}. " * 200

            sim.script, chat = script, client.session(READER)
            for turn in range(1 if shape == "run" else 2_101):
                chat.send(f"Go on with part {turn}.").result()
            for step in (200, 2_000):
                each = readings[step + WINDOW // 2].per(readings[step - WINDOW // 2], WINDOW)
                print(f"{shape}, step {step}: {each.seconds * 1e3:.1f} ms, {costs(each)}")


def latency():
    """From `run` to the provider, and from one wave's answer to the next wave's request."""
    with cluster_of(1, "speed_app") as (_, client, sim):
        asked = []
        sim.script = lambda request: asked.append(time.perf_counter()) or "Done."
        client.run(READER, "Wake up.").result()
        starts = []
        for _ in range(100):
            time.sleep(0.05)
            began = time.perf_counter()
            client.run(READER, "Go.").result()
            starts.append(asked[-1] - began)
        print(f"run to first request: {spread(starts)}")

        steps = [
            Step(f"s{n}", agent=READER, task="Go.", needs=[f"s{n - 1}"] * bool(n)) for n in range(6)
        ]
        chain, starts, hops = Pipeline(name="chain", steps=steps), [], []
        for _ in range(30):
            time.sleep(0.05)
            asked.clear()
            began = time.perf_counter()
            client.submit(chain).result()
            starts.append(asked[0] - began)
            hops += [later - earlier for earlier, later in itertools.pairwise(asked)]
        print(f"submit to first request: {spread(starts)}")
        print(f"hop between waves: {spread(hops)}")


def memory():
    """All the sessions are held in mid-call together, each with about 28,000 tokens."""
    with cluster_of(1, "speed_app") as (cluster, client, sim):
        together, read = threading.Barrier(SESSIONS, timeout=280), reading(15, chars=7_000)

        def script(request):
            if request.step == 14:
                together.wait()
            return read(request)

        sim.script, idle = script, peak_megabytes(cluster.workers[0].pid)
        for job in [client.session(READER).send(f"Read {n}.") for n in range(SESSIONS)]:
            job.result()
        peak = peak_megabytes(cluster.workers[0].pid)
        print(f"{SESSIONS} sessions at once: {peak:.0f} MB at the peak, {idle:.0f} MB idle")


def throughput():
    """300 runs of ten calls, submitted together."""
    for workers in (1, 2):
        with cluster_of(workers, "speed_app") as (cluster, client, sim):
            sim.script = reading(10)
            for runs in (20, 300):  # The first round loads the SDK and opens connections.
                before = read_meters(cluster)
                for job in [client.run(READER, f"Read {n}.") for n in range(runs)]:
                    job.result()
                each = read_meters(cluster).per(before, runs * 10)
            print(f"{workers} worker(s): {rates(each)}")


def streaming():
    """A full worker, on replies of 500 tokens that each take ten seconds, in 100 pieces."""
    with cluster_of(1, "speed_app") as (cluster, client, sim):
        sim.script = lambda request: Reply("Said. " * 333, pieces=100)
        client.run(READER, "Wake up.").result()
        sim.decode_seconds, before = 10, read_meters(cluster)
        for job in [client.run(READER, f"Say {n}.") for n in range(SESSIONS * 3)]:
            job.result()
        print(f"streaming: {rates(read_meters(cluster).per(before, SESSIONS * 3))}")


def main():
    every = (context, length, latency, memory, throughput, streaming)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
