"""Step kinds: what runs each makes, when it has ended, and what its output is."""

from typing import Any

from warmfront.orchestrator.pipeline.kinds.agent import AgentKind, Turn as Turn
from warmfront.orchestrator.pipeline.kinds.debate import DebateKind
from warmfront.orchestrator.pipeline.kinds.map import MapKind

_ONE_OUTPUT = AgentKind[Any]()
KINDS: dict[str, AgentKind[Any]] = {
    **dict.fromkeys(("agent", "function", "loop"), _ONE_OUTPUT),
    "map": MapKind(),
    "debate": DebateKind(),
}
