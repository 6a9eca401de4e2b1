"""A read-only, live view of spending, jobs and sessions, rendered on the server."""

from warmfront.orchestrator.dashboard.server import serve

__all__ = ["serve"]
