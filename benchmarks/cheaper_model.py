"""A map with a cheaper model: its bill through the real loop, and how often it misses its target.

    python benchmarks/cheaper_model.py [--items 10000] [--trials 200]

The models are scripted, so their agreement is known. The trials run the policy alone.
"""

import argparse
import json
import random
import re
from statistics import median

from rig import embedded

from support.cascade import trial
from warmfront import Agent, Budget, Pipeline, Step

LARGE, SMALL, TARGET = "claude-sonnet-5-6", "claude-haiku-5-5", 0.98
QUEUES = ["billing", "delivery", "returns", "account", "other"]
SORTER = Agent(
    name="sorter",
    model=LARGE,
    instructions="".join(f"Rule {n:03}: file a late parcel under delivery.\n" for n in range(180)),
    output={"type": "object", "properties": {"queue": {"enum": QUEUES}}, "required": ["queue"]},
    max_tokens=200,
    budget=Budget.unlimited(),
)


def run(count, agreement):
    """With no agreement, there is no cheaper model."""
    chance = random.Random(1)
    right = [chance.randrange(len(QUEUES)) for _ in range(count)]
    slips = [chance.random() >= (agreement or 1) for _ in range(count)]

    def answer(request):
        n = int(re.search(r"Ticket (\d+)", request.last_text)[1])
        return json.dumps({"queue": QUEUES[right[n] - (slips[n] and request.model == SMALL)]})

    cheaper = {"cheaper_model": SMALL, "agreement": TARGET} if agreement else {}
    step = Step("sort", agent=SORTER, task="{{item}}", map_over="tickets", **cheaper)
    tickets = [f"Ticket {n}: " + "it has not come yet. " * 60 for n in range(count)]
    with embedded() as (client, sim, _):
        sim.script = answer
        # The key fixes the job's id, and so the order in which items are drawn.
        pipeline = Pipeline(name="triage", steps=[step])
        job = client.submit(pipeline, {"tickets": tickets}, idempotency_key="benchmark")
        output = job.result().outputs["sort"]
    same = sum(label["queue"] == QUEUES[n] for label, n in zip(output.data, right, strict=True))
    return sim.usd, same / count, output


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--trials", type=int, default=200)
    options = parser.parse_args()
    alone = run(options.items, None)[0]
    print(f"The large model alone: ${alone:.2f}", flush=True)
    for agreement in (0.995, 0.8):
        usd, same, output = run(options.items, agreement)
        print(
            f"Agreement {agreement:.1%}: ${usd:.2f}, {alone / usd:.3f} times cheaper, "
            f"{same:.2%} of answers the same. {output.cascade.summary} "
            f"The report's estimate of the large model alone: ${output.usage.usd_plain_cached:.2f}",
            flush=True,
        )
    for agreement in (0.8, 0.975, 0.9799, 0.982, 0.99, 0.995):
        trials = [trial(seed, agreement, options.items) for seed in range(options.trials)]
        ratios = sorted(1 / one.cost for one in trials)
        print(
            f"Trials at {agreement:.2%}: {sum(bool(one.adopted) for one in trials)} moved, "
            f"{sum(one.agreement < TARGET for one in trials)} missed the target; times cheaper: "
            f"median {median(ratios):.2f}, 5th percentile {ratios[len(ratios) // 20]:.2f}, "
            f"worst {ratios[0]:.2f}"
        )


if __name__ == "__main__":
    main()
