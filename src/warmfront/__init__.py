"""LLM agents and multi-agent pipelines on Celery and Redis, for the smallest provider bill."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warmfront.orchestrator.client import Client as Client
    from warmfront.orchestrator.files.definitions import load as load
    from warmfront.orchestrator.files.source import FileError as FileError
    from warmfront.orchestrator.history import Message as Message
    from warmfront.orchestrator.job import Job as Job
    from warmfront.orchestrator.results import (
        Item as Item,
        Report as Report,
        Result as Result,
        StepResult as StepResult,
    )
    from warmfront.orchestrator.session import Session as Session
    from warmfront.shared.agent import Agent as Agent
    from warmfront.shared.attachments import Attachment as Attachment
    from warmfront.shared.budget import Budget as Budget, Tenant as Tenant
    from warmfront.shared.errors import (
        BudgetExceeded as BudgetExceeded,
        DeadlineExceeded as DeadlineExceeded,
        Failure as Failure,
        InvalidRequest as InvalidRequest,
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
    from warmfront.shared.events import Event as Event
    from warmfront.shared.log import Hide as Hide, Note as Note, Replace as Replace
    from warmfront.shared.mcp import McpServer as McpServer
    from warmfront.shared.messages import Text as Text
    from warmfront.shared.models import ModelOverride as ModelOverride, Prices as Prices
    from warmfront.shared.pipeline import Debate as Debate, Pipeline as Pipeline, Step as Step
    from warmfront.shared.policies import (
        CachePolicy as CachePolicy,
        Compaction as Compaction,
        ContextPolicy as ContextPolicy,
        Layer as Layer,
        ToolPolicy as ToolPolicy,
        layer as layer,
    )
    from warmfront.shared.store.budgets import BudgetUse as BudgetUse
    from warmfront.shared.store.jobs import JobRecord as JobRecord
    from warmfront.shared.tools import Tool as Tool, tool as tool
    from warmfront.shared.usage import Usage as Usage
    from warmfront.shared.work import Approval as Approval
    from warmfront.workers.context.scene import Scene as Scene

# Each name is loaded on first use, so that importing the package stays quick.
_NAMES = {
    "orchestrator.client": ("Client",),
    "orchestrator.files.definitions": ("load",),
    "orchestrator.files.source": ("FileError",),
    "orchestrator.history": ("Message",),
    "orchestrator.job": ("Job",),
    "orchestrator.results": ("Item", "Report", "Result", "StepResult"),
    "orchestrator.session": ("Session",),
    "shared.agent": ("Agent",),
    "shared.attachments": ("Attachment",),
    "shared.budget": ("Budget", "Tenant"),
    "shared.errors": (
        "BudgetExceeded",
        "DeadlineExceeded",
        "Failure",
        "InvalidRequest",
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
    "shared.events": ("Event",),
    "shared.log": ("Hide", "Note", "Replace"),
    "shared.mcp": ("McpServer",),
    "shared.messages": ("Text",),
    "shared.models": ("ModelOverride", "Prices"),
    "shared.pipeline": ("Debate", "Pipeline", "Step"),
    "shared.policies": (
        "CachePolicy",
        "Compaction",
        "ContextPolicy",
        "Layer",
        "ToolPolicy",
        "layer",
    ),
    "shared.store.budgets": ("BudgetUse",),
    "shared.store.jobs": ("JobRecord",),
    "shared.tools": ("Tool", "tool"),
    "shared.usage": ("Usage",),
    "shared.work": ("Approval",),
    "workers.context.scene": ("Scene",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'warmfront' has no attribute {name!r}")
        return getattr(importlib.import_module(f"warmfront.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
