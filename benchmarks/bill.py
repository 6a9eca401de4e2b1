"""The bill for the same conversations with no cache, as a plain cached loop, and by default.

    python benchmarks/bill.py [coding sessions support] [--model claude-opus-4-6] [--seed 1]

Real loop, real SDK, simulated provider and clock. When the scripted model needs a name that the
prompt no longer shows, it pays for a call to `recall` first, so dropping context is not free.
"""

import argparse
import random
from collections import deque
from functools import partial

from conversations import TOOLS, WORKLOADS
from rig import embedded

from support.scripts import asks_for_summary
from warmfront import Agent, Budget, CachePolicy, ContextPolicy, Tool
from warmfront.simulator import Reply, ToolCall
from warmfront.workers.context.summaries import SECTIONS

UNEDITED = ContextPolicy(editing=False)
SETUPS = {
    "no cache": {"context": UNEDITED, "cache": CachePolicy(enabled=False)},
    **{
        f"cached, {ttl}": {
            "context": UNEDITED,
            "cache": CachePolicy(ttl=ttl, keep_alive=False, pad=False),
        }
        for ttl in ("5m", "1h")
    },
    "defaults": {},
}
SUMMARY = "\n".join(f"## {section}\n{'Noted. ' * 90}" for section in SECTIONS)
SCHEMA = {"properties": {"target": {"type": "string"}, "path": {"type": "string"}}}
AFTERWARDS_SECONDS = 3 * 3600
"""The clock runs on after the last conversation, so that pings for nobody are billed."""


class Replay:
    """Plays the model and the tools."""

    def __init__(self, pass_time):
        self.steps = self.lookups = 0
        self._pass_time = pass_time

    def begin(self, turn):
        self._pass_time(turn.after_seconds)
        self._left, self._answer, self._looked_up = deque(turn.steps), turn.answer, False

    def model(self, request):
        if asks_for_summary(request):
            return SUMMARY
        step = self._left[0] if self._left else None
        if step and step.needs and not self._looked_up and step.needs not in request.text:
            self.lookups, self._looked_up = self.lookups + 1, True
            return ToolCall("recall", {"query": step.needs})
        self.steps, self._looked_up = self.steps + 1, False
        calls = [ToolCall(step.tool, step.arguments)] if step else []
        return Reply("" if step else self._answer, calls, thinking="Let me see. " * 20)

    def tool(self, **arguments):
        step = self._left.popleft()
        self._pass_time(step.seconds)
        return step.result


def run(conversations, model, setup):
    with embedded() as (client, sim, clock):
        sim.script = (replay := Replay(partial(clock.advance, client))).model
        tools = [Tool(name, "", SCHEMA, replay.tool, kind) for name, kind in TOOLS.items()]
        fields = {"model": model, "tools": tools, "budget": Budget.unlimited(), "max_steps": 1000}
        for conversation in conversations:
            agent = Agent(name="agent", instructions=conversation.instructions, **fields, **setup)
            chat = client.session(agent)
            for turn in conversation.turns:
                replay.begin(turn)
                chat.send(turn.text).result()
            if conversation.is_closed:
                chat.close()
        clock.advance(client, AFTERWARDS_SECONDS)
        usage = client.usage()
        assert abs(usage.usd - sim.usd) < 1e-6, "The ledger and the bill differ."
        return usage, replay


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--model", default="claude-sonnet-5-6")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    heading = "".join(f"{name:>12}" for name in SETUPS)
    print(f"{'workload':10}{'steps':>6}{heading}  times cheaper  look-ups  cached share")
    for name in options.workloads:
        conversations = list(WORKLOADS[name](random.Random(options.seed)))
        runs = [run(conversations, options.model, setup) for setup in SETUPS.values()]
        *plain, ours = (usage.usd for usage, _ in runs)
        usage, replay = runs[-1]
        bills = "".join(f"{f'${usd:.2f}':>12}" for usd in (*plain, ours))
        shares = f"{replay.lookups / replay.steps:10.1%}{usage.cached_share:14.1%}"
        print(f"{name:10}{replay.steps:6}{bills}{min(plain) / ours:15.2f}{shares}", flush=True)


if __name__ == "__main__":
    main()
