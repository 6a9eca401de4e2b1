"""Labels 10,000 messages against a long rubric, which is written to the cache once."""

import json
from collections import Counter
from datetime import date
from pathlib import Path
from typing import Literal

from provider import arguments, cost, open_client
from pydantic import BaseModel

from warmfront import Agent, Budget, Pipeline, Step


class Sorted(BaseModel):
    label: Literal["billing", "delivery", "defect", "returns", "account", "other"]
    urgent: bool
    reason: str


sorter = Agent(
    name="sorter",
    model="claude-haiku-5-5",
    instructions=(Path(__file__).parent / "tickets" / "rubric.md").read_text("utf-8"),
    output=Sorted,
    effort="low",
    # Each call reserves its worst case, so a small limit lets many calls fit under a cap.
    max_tokens=1_000,
    # An agent's default caps, 10M tokens an hour and 100M a day, would stop a large batch.
    budget=Budget(tokens_per_hour=None, tokens_per_day=None, usd_per_day=50),
)

nightly = Pipeline(
    name="nightly",
    steps=[
        Step(
            "sort",
            agent=sorter,
            map_over="documents",
            task="Sort this message:\n{{item.text}}",
            concurrency=32,
            retries=2,
            max_failed_items=20,
        )
    ],
)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="how many messages to make up")
    parser.add_argument("--output", type=Path, help="write each label to this .jsonl file")
    options = parser.parse_args()
    documents = made_up_documents(options.count)

    with open_client(options.live, script) as client:
        # A second start on the same night finds the first job, and pays only for what is missing.
        key = f"nightly-{date.today()}-{len(documents)}"
        job = client.submit(nightly, {"documents": documents}, idempotency_key=key).resume()
        done = 0
        for event in job.events():
            if event.type == "run.succeeded" and (done := done + 1) % 1_000 == 0:
                print(f"{done:,} of {len(documents):,}", flush=True)
        result = job.result()

    items = result.outputs["sort"].items
    for label, count in Counter(i.data.label if i.data else "failed" for i in items).most_common():
        print(f"{label:<10}{count:>7,}")
    print(f"\n{cost(result.usage)}\nTokens written to the cache: {result.usage.cache_write:,}")
    if options.output:
        with options.output.open("w") as file:
            for document, item in zip(documents, items, strict=True):
                fields = item.data.model_dump() if item.data else {"error": item.failure.message}
                print(json.dumps({"id": document["id"], **fields}), file=file)


# The rest makes up the messages, and is what the simulated model says.

SAMPLES = {
    "billing": "My card was charged twice.",
    "delivery": "The tracking page has not changed for nine days.",
    "defect": "The stove smells of gas when it is off.",
    "returns": "The boots are too narrow, and I would like the next size.",
    "account": "I cannot sign in since I changed my email address.",
}


def made_up_documents(count):
    texts = list(SAMPLES.values())
    return [{"id": n, "text": f"Order {n}: {texts[n % len(texts)]}"} for n in range(count)]


def script(request):
    label = next((name for name, text in SAMPLES.items() if text in request.user_text), "other")
    return json.dumps({"label": label, "urgent": label == "defect", "reason": "Scripted."})


if __name__ == "__main__":
    main()
