"""A map with a due time, through batches: the bill, worker memory, and CPU for each item.

    python benchmarks/batches.py [5000 20000]

Each size gets a Redis and a worker process of its own. The client and the simulated provider share
this process. Every item is in a batch before any batch ends, and 2% of requests fail. Linux only.
"""

import argparse
import time

from rig import cluster_of, peak_megabytes, read_meters

from warmfront import Agent, Pipeline, Step

DUE_SECONDS = 24 * 3600
ANSWER_TOKENS = 100
READER = Agent(
    name="reader",
    model="claude-sonnet-5-6",
    instructions="Name the order, and say what its customer wants. " * 100,
)
NIGHTLY = Pipeline(
    name="nightly", steps=[Step("read", agent=READER, task="{{item}}", map_over="documents")]
)


def answer(request):
    return request.last_text.split()[1].ljust(4 * ANSWER_TOKENS, ".")


def measure(count):
    inputs = {"documents": [f"Order {n} " + "has not come yet. " * 220 for n in range(count)]}
    with cluster_of(1, None) as (cluster, client, sim):
        sim.script, sim.batches.seconds, sim.batches.error_rate = answer, 2400, 0.02
        estimate = client.estimate(NIGHTLY, inputs, output_tokens=ANSWER_TOKENS)
        worker = cluster.workers[0].pid
        idle, before = peak_megabytes(worker), read_meters(cluster)
        job = client.submit(NIGHTLY, inputs, finish_within_seconds=DUE_SECONDS)
        waiting = sum(batch.size for batch in job.wait_until_batched())
        sim.clock, sim.batches.seconds = lambda: time.time() + 2400, 1
        result = job.result()
        after, peak = read_meters(cluster), peak_megabytes(worker)
    if [text.rstrip(".") for text in result.data] != [str(n) for n in range(count)]:
        raise SystemExit("The results are not those of the documents, in order.")
    each = after.per(before, count)
    return {
        "items": f"{count:,}",
        "seconds": f"{after.seconds - before.seconds:.0f}",
        "worker CPU per item, ms": f"{each.worker_cpu_seconds * 1e3:.1f}",
        "worker memory idle, MB": f"{idle:.0f}",
        "worker memory at its peak, MB": f"{peak:.0f}",
        "Redis memory per item, kB": f"{each.redis_memory_bytes / 1e3:.1f}",
        "calls in batches at once": f"{waiting:,}",
        "batches": f"{len(sim.batches.all):,}",
        "the largest": f"{max(batch.size for batch in sim.batches.all):,}",
        "calls billed": f"{len(sim.calls):,}",
        "of which in a batch": f"{sum(call.tier == 'batch' for call in sim.calls):,}",
        "bill": f"${sim.usd:.2f}",
        "ledger": f"${result.usage.usd:.2f}",
        "estimate": f"${estimate.usd_by_due:.2f}",
        "estimate with no due time": f"${estimate.usd_now:.2f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="*", type=int, default=[5_000, 20_000])
    columns = [measure(size) for size in parser.parse_args().sizes]
    for name in columns[0]:
        print(f"{name:<32}", *(f"{column[name]:>10}" for column in columns))


if __name__ == "__main__":
    main()
