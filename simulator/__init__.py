"""The providers' HTTP APIs on loopback: scripted replies, real caching rules, a bill."""

from warmfront.simulator.core import Call
from warmfront.simulator.models import Model, Prices
from warmfront.simulator.request import Request, ToolResult
from warmfront.simulator.script import Citation, Fault, Reply, ServerCall, ToolCall
from warmfront.simulator.serving.rate_limit import Quota
from warmfront.simulator.simulator import Simulator

__all__ = [
    "Call",
    "Citation",
    "Fault",
    "Model",
    "Prices",
    "Quota",
    "Reply",
    "Request",
    "ServerCall",
    "Simulator",
    "ToolCall",
    "ToolResult",
]
