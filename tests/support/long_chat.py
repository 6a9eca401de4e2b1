"""A conversation that has been edited and compacted."""

from support.pipelines import WAIT
from support.scripts import agent, calls_to, prose, replies
from warmfront import ContextPolicy, tool


@tool
def read(n: int) -> str:
    """Read a page."""
    return f"Page {n}. " + prose(900, f"page{n}")


def long_chat(client, sim):
    sim.script = replies(*calls_to("read", 30))
    context = ContextPolicy(min_tokens=0, max_tokens=12_000, keep_results=8)
    chat = client.session(agent(tools=[read], context=context), id="long")
    chat.send("Read the book.").result(WAIT)
    return chat
