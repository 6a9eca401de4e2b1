"""Scripts for the simulator, and text to fill prompts with."""

import itertools

from warmfront import Agent
from warmfront.simulator import Reply, ToolCall
from warmfront.workers.context.summaries import SECTIONS

SONNET, OPUS = "claude-sonnet-5-6", "claude-opus-4-6"
SUMMARY = "\n".join(f"## {section}\nNoted." for section in SECTIONS)


def prose(tokens, label="word"):
    """Distinct for each label, and about so many tokens long."""
    words = (f"{label} {n} " for n in itertools.count())
    return "".join(itertools.islice(words, tokens))[: tokens * 4]


def agent(**fields):
    return Agent(**{"name": "agent", "model": SONNET, "instructions": prose(1500), **fields})


def asks_for_summary(request):
    return request.last_text.startswith(("Write the summary", "Write a summary"))


def replies(*answers, summary=SUMMARY):
    """Gives the answers in order, then "done". Summaries are answered apart."""
    remaining = iter(answers)

    def script(request):
        if asks_for_summary(request):
            return summary(request) if callable(summary) else summary
        answer = next(remaining, "done")
        return answer(request) if callable(answer) else answer

    return script


def calls_to(tool, count, thinking="", start=0):
    return [
        Reply(tool_calls=[ToolCall(tool, {"n": n})], thinking=thinking)
        for n in range(start, start + count)
    ]


def steps_of(sim):
    """The agent's own calls: no pings, no summaries."""
    return [c for c in sim.calls if c.kind == "reply" and not asks_for_summary(c.request)]


def pings_of(sim):
    return [call for call in sim.calls if call.kind == "ping"]


def markers_in(body):
    """The lifetime of each marker in a Messages request, in order."""
    content = [block for message in body["messages"] for block in message["content"]]
    blocks = [*body.get("tools", []), *body.get("system", []), *content]
    return [block["cache_control"].get("ttl", "5m") for block in blocks if "cache_control" in block]
