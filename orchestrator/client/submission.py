"""Checks what a caller submits, and turns it into what is stored."""

from __future__ import annotations

import json
import math
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict, TypeVar

import msgspec
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from warmfront.orchestrator.backend import Backend
from warmfront.orchestrator.pipeline.plan import cast_of
from warmfront.shared import limits
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.attachments import Attachment, require_few
from warmfront.shared.definitions.base import Definition, Name, Prose, Seconds
from warmfront.shared.definitions.budget import Budget, Tenant
from warmfront.shared.definitions.context import RunContext, call_id
from warmfront.shared.definitions.pacing import Priority
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.definitions.tools import Tool, Trust
from warmfront.shared.errors import InvalidRequest, did_you_mean
from warmfront.shared.records.batches import Due
from warmfront.shared.records.jobs import JOB_ID_CHARS, Ask, JobKind, JobSpec, run_id
from warmfront.shared.records.messages import media_for
from warmfront.shared.scopes import job_scopes
from warmfront.shared.sizes import require_small
from warmfront.shared.store.connection import Op
from warmfront.shared.store.jobs import Placement, request_digest
from warmfront.shared.text import checked_name, digest, well_formed, well_formed_data

M = TypeVar("M", bound=BaseModel)
DueSeconds = Annotated[Seconds, Field(le=limits.DUE_SECONDS)]


class JobOptions(TypedDict, total=False):
    labels: Mapping[str, str]
    tenant: str | Tenant | None
    priority: Priority | None
    """For slots and the rate limit. Unset, "high" for a session's message, or else "normal"."""
    timeout_seconds: float | None
    finish_within_seconds: float | None
    """When the result is needed. Calls then go through a batch or flex where that is cheaper."""
    idempotency_key: str | None
    """The same key and request again returns the first job, for as long as that is stored."""
    deps: Any
    """JSON for the `RunContext` of tools and hooks. No model is shown it."""


class MessageOptions(JobOptions, total=False):
    """What changes from message to message. It is stored with the message, in its preamble."""

    attachments: Sequence[Attachment]
    metadata: Mapping[str, Any]
    channel: str | None
    retrieved: Sequence[str]
    skills: Mapping[str, str]
    trust: Trust | None


class CheckedJobOptions(Definition):
    labels: Annotated[dict[Name, Name], Field(max_length=limits.LABELS)] = Field(
        default_factory=dict
    )
    tenant: Tenant | Name | None = None
    priority: Priority | None = None
    timeout_seconds: Seconds | None = None
    finish_within_seconds: DueSeconds | None = None
    idempotency_key: Name | None = None
    deps: Any = None

    def due(self, now: float, timeout_seconds: float | None) -> Due | None:
        """A job that would fail sooner is due then."""
        seconds = min(self.finish_within_seconds or 0, timeout_seconds or math.inf)
        return Due(now + seconds, seconds) if seconds else None


class CheckedMessageOptions(CheckedJobOptions):
    attachments: Annotated[tuple[Attachment, ...], Field(max_length=limits.ATTACHMENTS)] = ()
    metadata: dict[str, Any] = Field(default_factory=dict)
    channel: Name | None = None
    retrieved: tuple[Prose, ...] = ()
    skills: dict[Name, Prose] = Field(default_factory=dict)
    trust: Trust | None = None


def checked(model: type[M], options: Mapping[str, Any]) -> M:
    try:
        for name in ("retrieved", "skills"):  # Checking their text would copy it.
            require_small(f"the {name} texts", [options.get(name)], 2 * limits.MESSAGE_CHARS)
        return model(**options)
    except ValidationError as error:
        # Of a union's complaints, our own check's is about the type that was meant.
        problem = min(error.errors(), key=lambda one: one["type"] != "value_error")
        name = str(problem["loc"][0])
        hint = "" if name in model.model_fields else did_you_mean(name, model.model_fields)
        cause = problem["msg"].removeprefix("Value error, ").removesuffix(".")
        raise InvalidRequest(f"{name!a}: {cause}.{hint}") from None


def over_defaults(defaults: MessageOptions, options: MessageOptions) -> dict[str, Any]:
    """A message's options over its session's. `None` sheds neither the tenant nor the deps."""
    kept, deps = defaults.get("deps"), options.get("deps")
    if isinstance(kept, Mapping) and isinstance(deps, Mapping):
        deps = {**kept, **deps}
    tenant = options.get("tenant") or defaults.get("tenant")
    return {**defaults, **options, "tenant": tenant, "deps": kept if deps is None else deps}


def name_of(named: str | Tenant | Agent | Tool) -> str:
    return named.name if isinstance(named, Tenant | Agent | Tool) else checked_name(named)


def checked_tools(tools: Sequence[str | Tool], agent: Agent | None) -> tuple[str, ...]:
    """Their names. An MCP server's tools are known only to the workers."""
    if isinstance(tools, str):
        raise InvalidRequest(f"allowed_tools is a list, such as [{tools!r}].")
    names, team = sorted(set(map(name_of, tools))), agent.team if agent else []
    if team and not any(member.mcp_servers for member in team):
        known = {tool.name for member in team for tool in (*member.tools, *member.server_tools)}
        if name := next((name for name in names if name not in known), None):
            raise InvalidRequest(f"The agent has no tool {name!r}.{did_you_mean(name, known)}")
    return tuple(names)


def json_of(what: str, value: Any, limit_bytes: int) -> bytes:
    """Dates, UUIDs, dataclasses and models become what JSON has for them."""
    require_small(what, value, limit_bytes)
    try:
        data = to_json(well_formed_data(value), inf_nan_mode="strings")
    except PydanticSerializationError as error:
        raise InvalidRequest(f"{what} cannot be stored as JSON: {error}") from None
    limits.require_within(f"bytes in {what}", len(data), limit_bytes)
    return data


class Submission:
    """One job on its way to the store, with the content that it holds."""

    def __init__(
        self,
        backend: Backend,
        options: CheckedJobOptions,
        session: str | None,
        *,
        repin: bool = False,
    ) -> None:
        self._backend, self._options, self._session = backend, options, session
        self._repin = repin
        self._tenant = Tenant(options.tenant) if isinstance(options.tenant, str) else options.tenant
        states_caps = self._tenant and self._tenant.states_caps
        self._caps = self._tenant.budget.model_dump() if self._tenant and states_caps else None
        # A session keeps its tenant and that tenant's caps. The store refuses any other tenant.
        owner = backend.store.sessions.owner(session) if session and not states_caps else None
        if owner and owner.tenant and (not self._tenant or self._tenant.name == owner.tenant):
            self._tenant = Tenant(owner.tenant, Budget(**owner.tenant_budget))
        key, tenant = options.idempotency_key, self._tenant.name if self._tenant else ""
        self.id = (digest(key, tenant, session or "") if key else uuid.uuid4().hex)[:JOB_ID_CHARS]
        self._holds: dict[str, Op] = {}
        self._agents: dict[int, tuple[Agent, str]] = {}
        self._deps, self._deps_json = "", b"{}"
        if options.deps is not None:
            self._deps_json = data = json_of("the deps", options.deps, limits.MESSAGE_CHARS)
            self._deps, self._holds["deps"] = backend.store.blobs.hold(f"job:{self.id}", data)

    @property
    def is_repeat(self) -> bool:
        """Whether its idempotency key has been used."""
        return bool(self._options.idempotency_key and self._backend.store.jobs.key_is_used(self.id))

    @property
    def party(self) -> tuple[str | None, dict[str, Any]]:
        """Its tenant, and the caps that this states."""
        return self._tenant.name if self._tenant else None, self._caps or {}

    def context(self, agent: Agent) -> RunContext:
        """For the message hooks that run in the client."""
        run = run_id(self.id, 0, 0)
        deps, call = json.loads(self._deps_json), call_id(run, "message")
        return RunContext(deps, self.party[0], self._session or run, self.id, call, agent.name)

    def contents(self) -> list[Op]:
        """The operations that keep what it holds, once their owner exists."""
        return list(self._holds.values())

    def release(self, refs: Iterable[str]) -> None:
        for ref in refs:
            self._holds.pop(ref, None)

    def hold(self, data: bytes) -> str:
        owner = f"session:{self._session}" if self._session else f"job:{self.id}"
        ref, operation = self._backend.store.blobs.hold(owner, data)
        self._holds[ref] = operation
        return ref

    def hold_agent(self, agent: Agent) -> str:
        if id(agent) not in self._agents:
            self._agents[id(agent)] = agent, self.hold(agent.model_dump_json().encode())
        return self._agents[id(agent)][1]

    def ask(self, text: str, options: CheckedMessageOptions) -> Ask:
        if not isinstance(text, str):
            raise InvalidRequest(f"A message is text, and this is {type(text).__name__}.")
        metadata = json_of("the metadata", options.metadata, limits.MESSAGE_CHARS)
        size = sum(map(len, [text, metadata, *options.retrieved, *options.skills.values()]))
        limits.require_within("characters in a message", size, limits.MESSAGE_CHARS)
        if not (text.strip() or options.attachments):
            raise InvalidRequest("The message is empty.")
        require_few(options.attachments, "a message")
        for attachment in options.attachments:
            self.hold(attachment.data)
        return Ask(
            text=well_formed(text),
            media=tuple(map(media_for, options.attachments)),
            metadata=metadata.decode() if options.metadata else "",
            channel=options.channel,
            retrieved=options.retrieved,
            skills=options.skills,
            trust=options.trust,
        )

    def store(
        self,
        kind: JobKind,
        definition: Agent | Pipeline,
        request: object,
        ops: Sequence[Op] = (),
        **blobs: Any,
    ) -> None:
        """`request` is what a repeated submit must agree in."""
        settings, options = self._backend.settings, self._options
        pipeline = definition if isinstance(definition, Pipeline) else None
        stagger = pipeline.stagger_seconds if pipeline else None
        timeout = options.timeout_seconds or (pipeline.timeout_seconds if pipeline else None)
        spec = JobSpec(
            id=self.id,
            kind=kind,
            name=definition.name,
            scopes=job_scopes(self.id, pipeline, self._tenant, settings.budget),
            labels=options.labels,
            tenant=self._tenant.name if self._tenant else None,
            session=self._session,
            priority=options.priority or ("high" if kind == "turn" else "normal"),
            stagger_seconds=settings.stagger_seconds if stagger is None else stagger,
            timeout_seconds=timeout,
            due=options.due(self._backend.clock(), timeout),
            deps=self._deps,
            **blobs,
        )
        request = [request, json.loads(self._deps_json)] if self._deps else request
        stated = msgspec.json.encode(request, order="sorted") if options.idempotency_key else b""
        agreed = request_digest(definition.name, stated)
        placement = Placement(self._backend.queue, self._backend.owner, self._caps, self._repin)
        team = [member.name for agent in cast_of(definition) for member in agent.team]
        placement = placement._replace(agents=team)
        self._backend.store.jobs.create(spec, placement, agreed, [*self.contents(), *ops])
