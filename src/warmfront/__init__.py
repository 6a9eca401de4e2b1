"""LLM agents and multi-agent pipelines on Celery and Redis, for the smallest provider bill."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warmfront.orchestrator.client.asynchronous import (
        AsyncClient as AsyncClient,
        AsyncJob as AsyncJob,
        AsyncSession as AsyncSession,
    )
    from warmfront.orchestrator.client.client import Client as Client
    from warmfront.orchestrator.client.history import Message as Message
    from warmfront.orchestrator.client.items import FinishedItem as FinishedItem
    from warmfront.orchestrator.client.job import Job as Job
    from warmfront.orchestrator.client.prompts import (
        Prompt as Prompt,
        PromptMessage as PromptMessage,
    )
    from warmfront.orchestrator.client.results import (
        Item as Item,
        Report as Report,
        Result as Result,
        StepResult as StepResult,
    )
    from warmfront.orchestrator.client.session import Session as Session
    from warmfront.orchestrator.estimate.results import (
        Estimate as Estimate,
        StepEstimate as StepEstimate,
    )
    from warmfront.orchestrator.loaders.definitions import load as load
    from warmfront.orchestrator.loaders.source import FileError as FileError
    from warmfront.shared.catalogue.models import ModelOverride as ModelOverride, Prices as Prices
    from warmfront.shared.definitions.agent import Agent as Agent
    from warmfront.shared.definitions.attachments import Attachment as Attachment
    from warmfront.shared.definitions.budget import Budget as Budget, Tenant as Tenant
    from warmfront.shared.definitions.context import RunContext as RunContext
    from warmfront.shared.definitions.hooks import (
        Block as Block,
        Hook as Hook,
        Retry as Retry,
        hook as hook,
    )
    from warmfront.shared.definitions.mcp import McpServer as McpServer
    from warmfront.shared.definitions.model_settings import ModelSettings as ModelSettings
    from warmfront.shared.definitions.pipeline import (
        Debate as Debate,
        Loop as Loop,
        Pipeline as Pipeline,
        Step as Step,
    )
    from warmfront.shared.definitions.policies import (
        CachePolicy as CachePolicy,
        Compaction as Compaction,
        ContextPolicy as ContextPolicy,
        Layer as Layer,
        ToolPolicy as ToolPolicy,
        layer as layer,
    )
    from warmfront.shared.definitions.resources import Resource as Resource, resource as resource
    from warmfront.shared.definitions.server_tools import (
        CodeExecution as CodeExecution,
        WebFetch as WebFetch,
        WebSearch as WebSearch,
    )
    from warmfront.shared.definitions.tools import Tool as Tool, tool as tool
    from warmfront.shared.errors import (
        ArchiveUnavailable as ArchiveUnavailable,
        BudgetExceeded as BudgetExceeded,
        DeadlineExceeded as DeadlineExceeded,
        Failure as Failure,
        InvalidRequest as InvalidRequest,
        JobBlocked as JobBlocked,
        JobCancelled as JobCancelled,
        JobFailed as JobFailed,
        LimitExceeded as LimitExceeded,
        NotFound as NotFound,
        ProviderError as ProviderError,
        SessionClosed as SessionClosed,
        StoreFull as StoreFull,
        StoreUnavailable as StoreUnavailable,
        WaitTimeout as WaitTimeout,
        WarmfrontError as WarmfrontError,
    )
    from warmfront.shared.records.batches import BatchProgress as BatchProgress
    from warmfront.shared.records.events import Event as Event
    from warmfront.shared.records.jobs import Approval as Approval, Decision as Decision
    from warmfront.shared.records.messages import (
        Citation as Citation,
        Text as Text,
        ToolCall as ToolCall,
    )
    from warmfront.shared.records.session_log import Hide as Hide, Note as Note, Replace as Replace
    from warmfront.shared.records.spending import Spending as Spending
    from warmfront.shared.records.usage import Usage as Usage
    from warmfront.shared.store.browse import SessionRecord as SessionRecord
    from warmfront.shared.store.budgets import BudgetUse as BudgetUse
    from warmfront.shared.store.jobs import JobRecord as JobRecord
    from warmfront.workers.context.scene import Scene as Scene

# Each name is loaded on first use, so that importing the package stays quick.
_NAMES = {
    "orchestrator.client.client": ("Client",),
    "orchestrator.loaders.definitions": ("load",),
    "orchestrator.loaders.source": ("FileError",),
    "orchestrator.client.job": ("Job",),
    "orchestrator.client.items": ("FinishedItem",),
    "orchestrator.client.results": ("Item", "Report", "Result", "StepResult"),
    "orchestrator.client.session": ("Session",),
    "shared.definitions.agent": ("Agent",),
    "shared.definitions.attachments": ("Attachment",),
    "shared.definitions.budget": ("Budget", "Tenant"),
    "shared.errors": (
        "ArchiveUnavailable",
        "BudgetExceeded",
        "DeadlineExceeded",
        "Failure",
        "InvalidRequest",
        "JobBlocked",
        "JobCancelled",
        "JobFailed",
        "LimitExceeded",
        "NotFound",
        "ProviderError",
        "SessionClosed",
        "StoreFull",
        "StoreUnavailable",
        "WaitTimeout",
        "WarmfrontError",
    ),
    "orchestrator.estimate.results": ("Estimate", "StepEstimate"),
    "shared.records.batches": ("BatchProgress",),
    "shared.records.events": ("Event",),
    "shared.records.session_log": ("Hide", "Note", "Replace"),
    "shared.definitions.context": ("RunContext",),
    "shared.definitions.hooks": ("Block", "Hook", "Retry", "hook"),
    "shared.definitions.resources": ("Resource", "resource"),
    "orchestrator.client.asynchronous": ("AsyncClient", "AsyncJob", "AsyncSession"),
    "orchestrator.client.history": ("Message",),
    "orchestrator.client.prompts": ("Prompt", "PromptMessage"),
    "shared.store.browse": ("SessionRecord",),
    "shared.definitions.mcp": ("McpServer",),
    "shared.records.messages": ("ToolCall", "Citation", "Text"),
    "shared.definitions.model_settings": ("ModelSettings",),
    "shared.definitions.server_tools": ("CodeExecution", "WebFetch", "WebSearch"),
    "shared.catalogue.models": ("ModelOverride", "Prices"),
    "shared.definitions.pipeline": ("Debate", "Loop", "Pipeline", "Step"),
    "shared.definitions.policies": (
        "CachePolicy",
        "Compaction",
        "ContextPolicy",
        "Layer",
        "ToolPolicy",
        "layer",
    ),
    "shared.store.budgets": ("BudgetUse",),
    "shared.store.jobs": ("JobRecord",),
    "shared.definitions.tools": ("Tool", "tool"),
    "shared.records.spending": ("Spending",),
    "shared.records.usage": ("Usage",),
    "shared.records.jobs": ("Approval", "Decision"),
    "workers.context.scene": ("Scene",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}

if not TYPE_CHECKING:
    # A star import must not shadow the standard library's module, or the simulator's classes.
    __all__ = sorted(_MODULES.keys() - {"resource", "Citation", "ToolCall"})

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'warmfront' has no attribute {name!r}")
        return getattr(importlib.import_module(f"warmfront.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(_MODULES)
