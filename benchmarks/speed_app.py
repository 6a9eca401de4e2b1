"""The agent that the speed benchmarks' workers load."""

from warmfront import Agent, Budget, tool


@tool(kind="web")
def fetch(page: int, chars: int) -> str:
    """One page of a catalogue."""
    return "\n".join(
        f"item_{page}_{n:03d} is in stock, and ships within a day." for n in range(chars // 50)
    )


READER = Agent(
    name="reader",
    model="claude-sonnet-5-6",
    instructions="Follow the rules of the house, and cite each page that you use. " * 200,
    tools=[fetch],
    budget=Budget(tokens_per_run=10**12, tokens_per_hour=10**12, tokens_per_day=10**12),
    max_steps=10_000,
)
