"""A session's request, with the agent's settings as they hold at this step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from warmfront.shared.definitions.agent import schema_of
from warmfront.shared.definitions.model_settings import ModelSettings
from warmfront.shared.errors import InvalidRequest
from warmfront.workers.agent.cancellation import MissingCode
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.base import Api, Request
from warmfront.workers.providers.provider import Provider


def request_of(
    session: OpenSession,
    provider: Provider[Api],
    entries: Sequence[Entry],
    max_tokens: int,
    **fields: Any,
) -> Request:
    view, agent, model = session.view, session.agent, session.model
    allowed = view.pinned.allowed_tools if view.pinned else None
    request = Request(
        model,
        view.head,
        entries,
        max_tokens,
        system=view.system,
        thinking=agent.thinking,
        effort=agent.effort,
        settings=_settings_now(session),
        headers=headers_of(session, provider),
        server_tools=[t for t in agent.server_tools if allowed is None or t.name in allowed],
        **fields,
    )
    if agent.output is None or not (model.structured_output and agent.settings.enforce_schema):
        return request
    schema = provider.enforceable(schema_of(agent.output), request)
    return request if schema is None else replace(request, output_schema=schema)


def headers_of(session: OpenSession, provider: Provider[Api]) -> dict[str, str]:
    try:
        return session.agent.settings.headers(provider.environment)
    except InvalidRequest as error:
        raise MissingCode(str(error)) from None


def _settings_now(session: OpenSession) -> ModelSettings:
    """A tool that was forced at every step would leave no step for the answer."""
    settings, view = session.agent.settings, session.view
    is_first = view.progress is not None and view.fence_id < view.progress.request_id
    if settings.forces_tool and not is_first:
        return settings.model_copy(update={"tool_choice": "auto"})
    return settings
