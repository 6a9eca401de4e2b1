"""Step kinds: what runs each makes, when it has ended, and what its output is."""

from typing import Any

from warmfront.orchestrator.pipeline.kinds.agent import AgentKind
from warmfront.orchestrator.pipeline.kinds.debate import DebateKind
from warmfront.orchestrator.pipeline.kinds.map import MapKind

KINDS: dict[str, AgentKind[Any]] = {"agent": AgentKind(), "map": MapKind(), "debate": DebateKind()}
