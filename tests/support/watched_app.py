"""Tools that log and fail, for the tests of logs and spans."""

import logging

from warmfront import Agent, tool


@tool
async def look_up(topic: str) -> str:
    """Look something up."""
    logging.getLogger(__name__).warning("Looking\nit up")
    return f"All about {topic}"


@tool
def stumble(topic: str) -> str:
    """Fail."""
    try:
        raise KeyError(topic)
    except KeyError:
        logging.getLogger(__name__).exception("Stumbled")
        raise


clerk = Agent(
    name="clerk", model="claude-sonnet-5-6", instructions="Confidential.", tools=[look_up, stumble]
)
