"""Reads a folder of scanned letters, routes them by kind, reports on them and stores it all.

The whole job runs on the workers, so whatever submits it need not stay alive.
"""

import json
import re
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import Literal

from PIL import Image, ImageDraw
from provider import arguments, cost, open_client
from pydantic import BaseModel

from warmfront import Agent, Attachment, Budget, Loop, Pipeline, RunContext, Step


class Letter(BaseModel):
    label: Literal["billing", "delivery", "defect", "returns", "account", "other"]
    urgent: bool
    order: int | None
    summary: str


class Review(BaseModel):
    accepted: bool
    feedback: str


sorter = Agent(
    name="sorter",
    model="claude-haiku-5-5",
    instructions=(Path(__file__).parent / "tickets" / "rubric.md").read_text("utf-8"),
    output=Letter,
    effort="low",
    # Each call reserves its worst case, so a small limit lets many calls fit under a cap.
    max_tokens=1_000,
    # An agent's default caps, 10M tokens an hour and 100M a day, would stop a large batch.
    budget=Budget(tokens_per_hour=None, tokens_per_day=None, usd_per_day=50),
)
writer = Agent(name="writer", model="claude-sonnet-5-6", instructions="Write plainly and briefly.")
editor = Agent(
    name="editor",
    model="claude-sonnet-5-6",
    instructions="Accept a report only if its figures are right and it says what to do first.",
    output=Review,
)


def find(folder: Path) -> list[str]:
    """Raises if there is no such folder. Leaves out hidden files, such as a Mac's `._a.pdf`."""
    names = (path.name for path in folder.iterdir() if path.suffix.lower() == ".pdf")
    return sorted(name for name in names if not name.startswith("."))


def load(folder: Path, item: str) -> Attachment:
    return Attachment.from_path(folder / item)


def assign(item: Letter) -> str:
    return "finance" if item.label == "billing" else "warehouse"


def tally(extract: list[Letter | None]) -> dict[str, int]:
    return Counter(letter.label if letter else "unread" for letter in extract)


def save(ctx: RunContext, database: Path, failures, find, extract, assign, answer, report):
    """Runs even if a step has failed, whose output is then None. It replaces its own rows."""
    count = len(find or ())
    columns = (given or [None] * count for given in (extract, assign, answer))
    rows = [
        (ctx.job_id, file, letter and letter["label"], team, reply)
        for file, letter, team, reply in zip(find or (), *columns, strict=True)
    ]
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.executescript("""
            CREATE TABLE IF NOT EXISTS letters (job, file, label, team, reply, UNIQUE (job, file));
            CREATE TABLE IF NOT EXISTS nights (job UNIQUE, report, failures);
        """)
        connection.executemany("REPLACE INTO letters VALUES (?, ?, ?, ?, ?)", rows)
        night = (ctx.job_id, report, json.dumps(failures))
        connection.execute("REPLACE INTO nights VALUES (?, ?, ?)", night)
    return f"Stored {len(rows):,} letters."


nightly = Pipeline(
    name="nightly",
    steps=[
        Step("find", function=find, idempotent=True),
        # A file that cannot be read fails alone, and is stored with no label.
        Step(
            "load",
            function=load,
            idempotent=True,
            map_over="find",
            needs=["find"],
            max_failed_items=20,
        ),
        Step(
            "extract",
            agent=sorter,
            map_over="load",
            needs=["load"],
            task="Sort this letter: {{item}}",
            concurrency=32,
            retries=2,
            max_failed_items=20,
        ),
        Step(
            "assign",
            function=assign,
            idempotent=True,
            map_over="extract",
            needs=["extract"],
            when={"item.label": ["billing", "delivery", "returns"]},
        ),
        Step(
            "answer",
            agent=writer,
            map_over="extract",
            needs=["extract"],
            when={"item.urgent": True},
            task="Draft a first reply to this customer: {{item.summary}}",
        ),
        Step("tally", function=tally, needs=["extract"], idempotent=True),
        Loop(
            "polish",
            needs=["tally"],
            steps=[
                Step("report", agent=writer, task="Write the morning report on {{tally}}"),
                Step("review", agent=editor, task="Check this against {{tally}}: {{report}}"),
            ],
            until={"review.accepted": True},
            max_rounds=4,
        ),
        Step(
            "save",
            function=save,
            needs=["assign", "answer", "polish"],
            barrier="always",
            idempotent=True,
        ),
    ],
)


def main(scratch):
    parser = arguments(__doc__)
    parser.add_argument("--folder", type=Path, help="of PDFs; by default, made-up ones")
    parser.add_argument("--database", type=Path, default=scratch / "letters.db", help="for SQLite")
    parser.add_argument("--count", type=int, help="to make up, if there is no folder (1,000)")
    options = parser.parse_args()
    folder = options.folder or scratch / "letters"
    if not folder.exists():
        if options.folder and options.count is None:
            parser.error(f"there is no folder {folder}. To make up letters in it, give --count.")
        make_up_letters(folder, 1_000 if options.count is None else options.count)
    inputs = {"folder": folder.resolve(), "database": options.database.resolve()}

    with open_client(options.live, script) as client:
        # A second start on the same night finds the first job, and pays only for what is missing.
        key = f"nightly {date.today()} {inputs['folder']}"
        job = client.submit(nightly, inputs, idempotency_key=key).resume()
        for done, _ in enumerate(job.items("extract"), 1):
            if done % 200 == 0:
                print(f"{done:,} read", flush=True)
        result = job.result()

    for item in result.outputs["load"].items:
        if item.failure:
            print(item.failure.message)
    for label, count in result.outputs["tally"].data.items():
        print(f"{label:<10}{count:>7,}")
    polish = result.outputs["polish"]
    verdict = "accepted" if polish.ended_by == "until" else "still not accepted"
    print(f"\nThe report, {verdict} in round {polish.rounds}: {polish.data['report']}")
    print(f"{result.text}\n\n{cost(result.usage)}")


# The rest makes up the letters, and is what the simulated model says.

SAMPLES = [
    ("billing", "My card was charged twice."),
    ("delivery", "The tracking page has not changed for nine days."),
    ("defect", "The stove smells of gas when it is off."),
    ("returns", "The boots are too narrow, and I would like the next size."),
    ("account", "I cannot sign in since I changed my email address."),
]


def make_up_letters(folder, count):
    folder.mkdir(parents=True)
    for order in range(count):
        page, text = Image.new("L", (480, 48), "white"), SAMPLES[order % len(SAMPLES)][1]
        ImageDraw.Draw(page).text((12, 16), f"Order {order}: {text}")
        page.save(folder / f"letter-{order:05}.pdf")


def script(request):
    task = request.last_text
    if named := re.search(r"letter-(\d+)", task):
        label, text = SAMPLES[(order := int(named[1])) % len(SAMPLES)]
        fields = {"label": label, "urgent": label == "defect", "order": order, "summary": text}
        return json.dumps(fields)
    if task.startswith("Check"):
        return json.dumps({"accepted": "first" in task, "feedback": "Say what to do."})
    if task.startswith("Draft"):
        return "Please stop using it. We will call you today."
    return "Letters came in." + " Call about the stoves first." * ("Say what" in request.text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
