"""The bill on Gemini with explicit caches never, always, and where Warmfront expects them to pay.

    python benchmarks/gemini_caching.py [--seeds 20] [--hit-rate 0.85] [--models gemini-3.8-flash]

Real loop, real SDK, simulated provider. Each figure is the simulator's own bill, storage
included, averaged over the seeds that decide which implicit lookups miss.
"""

import argparse
import statistics

from rig import embedded

from warmfront import Agent, Budget, CachePolicy, Pipeline, Step, tool
from warmfront.simulator import Reply, ToolCall

MODES = ("never", "always", "auto")
SECONDS_PER_CALL = 5
STEPS = 100


def prose(topic, tokens):
    lines = (f"{topic} {n:06d}: a line that is ten tokens."[:39] for n in range(tokens // 10))
    return "\n".join(line.ljust(39) for line in lines)


def wave(client, sim, agent):
    """Eight steps read one report of 30,000 tokens."""
    analyst = agent(instructions=prose("Rule", 2_000))
    steps = [
        Step(f"view{n}", agent=analyst, task=f"Give view {n} of {{{{report}}}}.") for n in range(8)
    ]
    sim.script = lambda request: prose("View", 200)
    client.submit(Pipeline(name="wave", steps=steps), {"report": prose("Fact", 30_000)}).result()


def loop(prefix_tokens, result_tokens):
    def run(client, sim, agent):
        pages = iter(range(STEPS - 1))

        @tool
        def fetch(page: int) -> str:
            """One page."""
            sim.clock.now += SECONDS_PER_CALL
            client.run_due()
            return prose(f"Page {page}", result_tokens)

        def script(request):
            page = next(pages, None) if "fetch" in request.tools else None
            if page is None:
                return prose("Said", 400)
            return Reply(tool_calls=[ToolCall("fetch", {"page": page})], thinking="Next. " * 20)

        sim.script = script
        client.run(agent(instructions=prose("Rule", prefix_tokens), tools=[fetch]), "Go.").result()

    return run


WORKLOADS = {
    "wave of 8, 32K shared": wave,
    "100 steps, 50K prefix, +200": loop(50_000, 200),
    "100 steps, 5K prefix, +1,500": loop(5_000, 1_500),
}


def bill(workload, model, mode, seed, hit_rate):
    def agent(**fields):
        policy, budget = CachePolicy(explicit=mode), Budget.unlimited()
        return Agent(name="agent", model=model, cache=policy, budget=budget, **fields)

    with embedded(seed) as (client, sim, clock):
        sim.implicit_hit_rate = hit_rate
        workload(client, sim, agent)
        client.run_due()
        clock.now += 3600
        assert abs(client.usage().usd - sim.usd) < 1e-6, "The ledger and the bill differ."
        return sim.usd


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--hit-rate", type=float, default=0.85)
    parser.add_argument("--models", nargs="+", default=["gemini-3.8-flash", "gemini-4-neon"])
    options = parser.parse_args()
    print(f"{'model':22}{'workload':30}{'never':>9}{'always':>9}{'auto':>9}  auto / cheaper")
    for model in options.models:
        for name, workload in WORKLOADS.items():
            never, always, auto = (
                statistics.mean(
                    bill(workload, model, mode, seed, options.hit_rate)
                    for seed in range(options.seeds)
                )
                for mode in MODES
            )
            figures = "".join(f"{f'${usd:.4f}':>9}" for usd in (never, always, auto))
            print(f"{model:22}{name:30}{figures}  {auto / min(never, always):.3f}", flush=True)


if __name__ == "__main__":
    main()
