"""The Anthropic and Gemini HTTP APIs on loopback: scripted replies, real caching rules, a bill."""

from warmfront.simulator.core import Call
from warmfront.simulator.models import Model, Prices
from warmfront.simulator.request import Request, ToolResult
from warmfront.simulator.script import Fault, Reply, ToolCall
from warmfront.simulator.simulator import Simulator

__all__ = [
    "Call",
    "Fault",
    "Model",
    "Prices",
    "Reply",
    "Request",
    "Simulator",
    "ToolCall",
    "ToolResult",
]
