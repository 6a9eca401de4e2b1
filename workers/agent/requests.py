"""A session's request, with the agent's settings as they hold at this step."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import schema_of
from warmfront.shared.definitions.model_settings import ModelSettings
from warmfront.shared.errors import InvalidRequest
from warmfront.workers.agent.answers import JSON_ALONE
from warmfront.workers.agent.cancellation import MissingCode
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.cache.policy.prefixes import shared_prefixes
from warmfront.workers.context.entries import Entry
from warmfront.workers.providers.base import Api, ProviderFault, Request
from warmfront.workers.providers.provider import Provider, Send

if TYPE_CHECKING:
    from warmfront.workers.agent.metered_call import Answer

_ABOUT_SCHEMA = re.compile(r"(?i)schema|grammar|output_config|_format|mime.type")

logger = logging.getLogger("warmfront")


def request_of(
    session: OpenSession,
    providers: Mapping[str, Provider[Api]],
    entries: Sequence[Entry],
    max_tokens: int,
    **fields: Any,
) -> Request:
    view, agent, model = session.view, session.agent, session.model
    provider, settings = providers[model.provider], settings_for(model, session, providers)
    request = Request(
        model,
        view.head,
        entries,
        max_tokens,
        system=view.system,
        thinking=agent.thinking,
        effort=agent.effort,
        settings=_settings_now(settings, session),
        headers=headers_of(settings, provider),
        corrects_json=entries[-1].kind == "nudge" and entries[-1].text.endswith(JSON_ALONE),
        server_tools=session.server_tools,
        **fields,
    )
    if agent.output is None or not _enforces(session):
        return request
    schema = provider.enforceable(schema_of(agent.output), request)
    if not schema:
        return request
    enforced = replace(request, output_schema=schema)
    return request if _schema_key(enforced) in provider.refused_schemas else enforced


def send_leniently(send: Send, provider: Provider[Api], request: Request) -> tuple[Request, Answer]:
    """Tries again without a schema or a sandbox that is refused. Returns what was answered."""
    try:
        return request, send(request)
    except ProviderFault as fault:
        if fault.billed or fault.kind not in ("invalid", "attachment"):
            raise
        if request.container and "container" in str(fault).lower():
            return send_leniently(send, provider, replace(request, container=""))
        if not (request.output_schema and _ABOUT_SCHEMA.search(str(fault))):
            raise
    answered = send_leniently(send, provider, replace(request, output_schema=None))
    # The schema is to blame only now that the same request has succeeded without it.
    provider.refused_schemas.add(_schema_key(request))
    logger.warning(
        "%s refused a result's schema, so the prompt alone asks for it.", request.model.name
    )
    return answered


def _enforces(session: OpenSession) -> bool:
    view, agent, model = session.view, session.agent, session.model
    if not (model.structured_output and agent.settings.enforce_schema):
        return False
    if view.progress and view.progress.continuing:
        return False  # Held to the schema, it would begin again and not go on.
    # Each schema has a cache of its own. Steps that share one keep it until an answer is invalid.
    is_mixed = session.run.setup.mixed_outputs and model.markers and agent.cache.enabled
    has_failed = view.progress and view.progress.corrections
    return not (is_mixed and not has_failed and shared_prefixes(view, agent, model))


def _schema_key(request: Request) -> tuple[str, str]:
    return request.model.name, request.cache_settings["output"]


def settings_for(
    model: Model, session: OpenSession, providers: Mapping[str, Provider[Api]]
) -> ModelSettings:
    own, settings = session.own_model, session.agent.settings
    if model is own:
        return settings
    same_host = providers[model.provider].host(model) == providers[own.provider].host(own)
    return settings.elsewhere(same_host=same_host, same_protocol=model.provider == own.provider)


def headers_of(settings: ModelSettings, provider: Provider[Api]) -> dict[str, str]:
    try:
        return settings.headers(provider.environment)
    except InvalidRequest as error:
        raise MissingCode(str(error)) from None


def _settings_now(settings: ModelSettings, session: OpenSession) -> ModelSettings:
    """A tool that was forced at every step would leave no step for the answer."""
    view = session.view
    is_first = view.progress is not None and view.fence_id < view.progress.request_id
    if settings.forces_tool and not is_first:
        return settings.model_copy(update={"tool_choice": "auto"})
    return settings
