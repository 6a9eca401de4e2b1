"""A map of many short documents against a long rubric: time, worker memory and cache writes.

    python benchmarks/map.py [1000 10000] [--function]

Each size gets a Redis and a worker process of its own. The client and the simulated provider,
which answers at once, share this process. Linux only. With --function, a Python function takes
the agent's place.
"""

import argparse
import json

from map_app import order_of
from rig import cluster_of, peak_megabytes, read_meters

from warmfront import Agent, Budget, Pipeline, Step

RUBRIC = "".join(f"Rule {n:03}: file a late parcel under delivery.\n" for n in range(720))
SORTER = Agent(
    name="sorter",
    model="claude-sonnet-5-6",
    instructions=RUBRIC,
    output={"type": "object", "required": ["order"]},
    max_tokens=200,
    budget=Budget(tokens_per_hour=10**9, tokens_per_day=10**9),
)
NIGHTLY = Pipeline(
    name="nightly", steps=[Step("sort", agent=SORTER, task="{{item}}", map_over="documents")]
)
IN_PYTHON = Pipeline(name="nightly", steps=[Step("sort", function=order_of, map_over="documents")])


def name_the_order(request):
    return json.dumps(order_of(request.last_text))


def measure(count, pipeline):
    documents = [f"Order {n} " + "has not come yet. " * 30 for n in range(count)]
    with cluster_of(1, "map_app") as (cluster, client, sim):
        sim.script, worker = name_the_order, cluster.workers[0].pid
        idle, before = peak_megabytes(worker), read_meters(cluster)
        result = client.submit(pipeline, {"documents": documents}).result()
        after, peak = read_meters(cluster), peak_megabytes(worker)
    if result.data != [{"order": n} for n in range(count)]:
        raise SystemExit("The results are not those of the documents, in order.")
    each = after.per(before, count)
    writes = sum(bool(call.cache_write_5m + call.cache_write_1h) for call in sim.calls)
    return {
        "items": f"{count:,}",
        "seconds": f"{after.seconds - before.seconds:.1f}",
        "ms per item": f"{each.seconds * 1e3:.1f}",
        "worker CPU per item, ms": f"{each.worker_cpu_seconds * 1e3:.1f}",
        "Redis CPU per item, ms": f"{each.redis_cpu_seconds * 1e3:.1f}",
        "worker memory idle, MB": f"{idle:.0f}",
        "worker memory at its peak, MB": f"{peak:.0f}",
        "Redis memory per item, kB": f"{each.redis_memory_bytes / 1e3:.1f}",
        "calls": f"{len(sim.calls):,}",
        "calls that wrote the cache": f"{writes:,}",
        "tokens written": f"{result.usage.cache_write:,}",
        "bill": f"${sim.usd:.2f}",
        "bill without caching": f"${result.usage.usd_without_cache:.2f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="*", type=int, default=[1_000, 10_000])
    parser.add_argument("--function", action="store_true")
    arguments = parser.parse_args()
    pipeline = IN_PYTHON if arguments.function else NIGHTLY
    columns = [measure(size, pipeline) for size in arguments.sizes]
    for name in columns[0]:
        print(f"{name:<32}", *(f"{column[name]:>10}" for column in columns))


if __name__ == "__main__":
    main()
