"""What the workers of the cluster tests load with --app."""

import os
import time

from warmfront import Agent, tool


@tool
def whoami() -> str:
    """The worker's process id."""
    time.sleep(0.3)
    return str(os.getpid())


analyst = Agent(name="analyst", model="claude-sonnet-5-6", instructions="Look.", tools=[whoami])
