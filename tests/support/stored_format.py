"""Makes the sample of the current format: `PYTHONPATH=tests python -m support.stored_format`.

A sample is the Redis commands that rebuild a small deployment: one a line, in percent-encoded
words parted by tabs. The sample of a released format is never made again.
"""

import os
import string
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from support.pictures import picture
from support.scripts import SUMMARY, agent, asks_for_summary, prose
from warmfront import (
    Budget,
    CachePolicy,
    Client,
    Compaction,
    ContextPolicy,
    Pipeline,
    Step,
    tool,
)
from warmfront.shared.store.connection import FORMAT
from warmfront.shared.store.keys import CELERY_PREFIX
from warmfront.simulator import Reply, Simulator, ToolCall

SAMPLES = Path(__file__).parents[1] / "faults" / "formats"
READABLE = string.punctuation.replace("%", " ")
SHORT_LIVED_MS = 7_200_000
PICTURE = picture()
TURNS = ["Fetch 1", "Fetch 2", f"Note {prose(1200)}", "Fetch 3", "Echo a picture, déjà vu"]


@tool(kind="web")
def fetch(page: str) -> str:
    """A page of the manual."""
    return prose(250, f"page{page}")


@tool(approval=True)
def refund(order: str) -> str:
    """Pay an order back."""
    return f"refunded {order}"


CLERK = agent(
    name="clerk",
    instructions="Help with orders.",
    tools=[fetch, refund],
    budget=Budget(usd_per_day=5),
    cache=CachePolicy(keep_alive=False),
    context=ContextPolicy(
        min_tokens=0,
        max_tokens=1_200,
        keep_results=1,
        keep_ephemeral_results=1,
        mask_above_chars=0,
        mask_until_chars=0,
        compaction=Compaction(keep_recent_messages=2, summary_words=50, user_message_chars=0),
    ),
)
DESK = Pipeline(
    name="desk",
    steps=[
        Step("each", agent=CLERK, task="Echo {{item}}", map_over="items"),
        Step("sum", agent=CLERK, task="Echo {{each}}", needs=["each"]),
    ],
)
PAYOUT = Pipeline(
    name="payout",
    steps=[
        Step("sum", agent=CLERK, task="Echo $40"),
        Step("pay", agent=CLERK, task="Echo paid {{sum}}", needs=["sum"], approval=True),
    ],
)


def model(request):
    if asks_for_summary(request):
        return SUMMARY
    if request.tool_results:
        return f"Saw {request.tool_results[0].text[:10]}"
    verb, _, rest = request.last_text.partition(" ")
    if verb == "Note":
        return prose(1_200, "noted")
    calls = {
        "Fetch": ToolCall("fetch", {"page": rest}),
        "Refund": ToolCall("refund", {"order": rest}),
    }
    return Reply(tool_calls=[calls[verb]], thinking="Hm.") if verb in calls else rest[:40]


def fill(client):
    chat = client.session(CLERK, "chat")
    for text in TURNS[:-1]:
        chat.send(text).result(60)
    chat.send(TURNS[-1], attachments=[PICTURE]).result(60)
    options = {"tenant": "acme", "labels": {"team": "red"}, "idempotency_key": "desk"}
    client.submit(DESK, {"items": ["a", "b"]}, **options).result(60)
    client.submit(PAYOUT).wait(60)
    client.run(CLERK, "Refund 7").wait(60)


def _contents(redis, name):
    match redis.type(name):
        case b"string":
            return [[b"SET", name, redis.get(name)]]
        case b"hash":
            return [
                [b"HSET", name, *(word for pair in redis.hgetall(name).items() for word in pair)]
            ]
        case b"list":
            return [[b"RPUSH", name, item] for item in redis.lrange(name, 0, -1)]
        case b"set":
            return [[b"SADD", name, *sorted(redis.smembers(name))]]
        case b"zset":
            scored = redis.zrange(name, 0, -1, withscores=True, score_cast_func=bytes)
            return [[b"ZADD", name, *(word for pair in scored for word in reversed(pair))]]
        case b"stream":
            return [[b"XADD", name, at, *entry.popitem()] for at, entry in redis.xrange(name)]


def dump(redis):
    for name in sorted(redis.keys()):
        lifetime = redis.pttl(name)
        if name.startswith(CELERY_PREFIX.encode()) or -1 != lifetime <= SHORT_LIVED_MS:
            continue
        expiry = [[b"PEXPIRE", name, b"%d" % lifetime]] if lifetime > 0 else []
        for words in _contents(redis, name) + expiry:
            yield "\t".join(quote(word, READABLE) for word in words) + "\n"


def load(redis, sample):
    for line in sample.read_text().splitlines():
        redis.execute_command(*map(unquote_to_bytes, line.split("\t")))


def main():
    for name in [name for name in os.environ if name.startswith(("WARMFRONT_", "ANTHROPIC_"))]:
        del os.environ[name]
    with Simulator(model) as sim, tempfile.TemporaryDirectory() as home:
        os.environ.update(sim.env())
        with Client(home=home) as reader:
            with Client(home=home) as writer:
                fill(writer)
            (SAMPLES / f"{FORMAT}.txt").write_text("".join(dump(reader.store.db.client)))


if __name__ == "__main__":
    main()
