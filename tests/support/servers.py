"""Models on OpenAI's two protocols."""

from warmfront.simulator import Model, Prices

GPT, LOCAL = "gpt-6.1-sol", "local"


def serve_local(simulator, **fields):
    """Has the simulator stand in for an open server. Returns the `models` of a client."""
    prices = {"input": 2, "output": 10, "cache_read": 0.2}
    entry = {"provider": "openai-compatible", "base_url": f"{simulator.url}/v1"}
    entry |= {"window": 200_000, "prices": prices, **fields}
    simulator.models[LOCAL] = Model(Prices(**entry["prices"]), 256, entry["window"])
    return {LOCAL: entry}
