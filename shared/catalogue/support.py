"""Whether a model has what an agent asks of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from warmfront.shared.catalogue import Catalogue
from warmfront.shared.catalogue.models import Capabilities
from warmfront.shared.catalogue.platforms import Platforms
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.settings import Settings

GEMINI_STOP_SEQUENCES = 5


def require_all(agents: Iterable[Agent], settings: Settings) -> None:
    """At submit. In a cluster, a model that only the workers know is left to them."""
    for agent in agents:
        is_own = agent.model in settings.models
        if not (is_own or agent.fallback or agent.server_tools or agent.settings.needs):
            continue
        catalogue = Catalogue(settings.models, platforms=Platforms(settings.claude_platform))
        for name in agent.models:
            try:
                model = catalogue.capabilities(name)
            except InvalidRequest:
                if settings.redis_url is None:
                    raise
            else:
                require_support(agent, name, model)
                require_bounded(agent, name, model)


def require_support(agent: Agent, name: str, model: Capabilities) -> None:
    if problems := list(_problems(agent, name, model)):
        raise InvalidRequest(f"Agent {agent.name!r}: {' '.join(problems)}")


def require_bounded(agent: Agent, name: str, model: Capabilities) -> None:
    """For the agent's own caps. A worker looks at the others', and passes over a fallback."""
    if name != agent.model:
        return
    caps = agent.budget.stated().caps() if agent.server_tools and not model.server_passes else {}
    if caps:
        tools, cap = [tool.name for tool in agent.server_tools], next(iter(caps))
        raise InvalidRequest(f"Agent {agent.name!r}: {unbounded(name, tools, f'its {cap} cap')}")


def unbounded(model: str, tools: Sequence[str], cap: str) -> str:
    return (
        f"{model} puts no limit on what one call with {' and '.join(tools)} costs, so {cap} cannot "
        "be kept. Lift the cap, use a Claude model, or state server_passes in WARMFRONT_MODELS."
    )


def _problems(agent: Agent, name: str, model: Capabilities) -> Iterator[str]:
    settings = agent.settings
    if lacking := [setting for setting in settings.needs if setting not in model.settings]:
        shown = (
            f"tool_choice={settings.tool_choice!r}" if "tool_choice" in s else s for s in lacking
        )
        yield f"{name} does not take {', '.join(shown)}."
    if not model.calls_tools and (agent.tools or agent.mcp_servers or agent.delegates):
        yield f"{name} cannot call tools or delegate."
    for tool in agent.server_tools:
        limits = tool.model_dump(exclude_defaults=True)
        if tool.name not in model.server_tools:
            yield f"{name} has no {tool.name} on this platform."
        elif limits and not model.limits_server_tools:
            yield f"{name} cannot hold {tool.name} to {' or '.join(limits)}."
    if settings.forces_tool:
        yield from _forcing_problems(agent, name, model)
    if model.provider == "anthropic" and any(stop.isspace() for stop in settings.stop_sequences):
        yield f"{name} does not take stop_sequences that are only white space."
    if model.provider == "gemini" and len(settings.stop_sequences) > GEMINI_STOP_SEQUENCES:
        yield f"{name} takes at most {GEMINI_STOP_SEQUENCES} stop_sequences."


def _forcing_problems(agent: Agent, name: str, model: Capabilities) -> Iterator[str]:
    forced, known = agent.settings.forced_tool, [tool.name for tool in agent.tools]
    if not (known or agent.mcp_servers or agent.delegates):
        yield "tool_choice forces a tool, and the agent has none of its own."
    elif forced and forced not in known and not agent.mcp_servers:
        yield f"tool_choice names no tool of the agent's: {forced!r}.{did_you_mean(forced, known)}"
    if model.provider == "anthropic" and isinstance(agent.thinking, int):
        yield f"{name} does not take a forced tool_choice with a thinking budget."
