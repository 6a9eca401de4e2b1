"""Which caps a call counts against."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, get_args

from msgspec import structs

from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.budget import (
    CAPS,
    TENANT_SEPARATOR,
    Budget,
    Scope,
    ScopeKind,
    Tenant,
)
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.records.jobs import JobSpec, RunSpec

Caps = dict[str, float]
Changes = Mapping[str, float | None]
"""The caps that resumes have set or lifted, under `KIND:CAP` or, for one, `KIND:CAP:AGENT`."""
WAITS = "all:on_full"
"""The change that makes every scope wait for its window."""


class Stop(NamedTuple):
    """The cap that stopped a job, and its agent if it is an agent's."""

    kind: str
    cap: str
    agent: str


def job_scopes(
    job: str, pipeline: Pipeline | None, tenant: Tenant | None, own: Budget
) -> tuple[Scope, ...]:
    """`own` is the submitting client's budget for the deployment."""
    owners: dict[ScopeKind, Pipeline | Tenant | None] = {"pipeline": pipeline, "tenant": tenant}
    stated = [_scope(kind, one.name, one.budget) for kind, one in owners.items() if one]
    return (
        Scope("job", job, _tightest(_per_run(scope.caps) for scope in stated)),
        *(structs.replace(scope, caps=_rolling(scope.caps)) for scope in stated),
        _scope("deployment", "all", own),
    )


def changes_for_resume(
    job: JobSpec, earlier: Changes, stopped: Stop | None, budget: Budget | None, own: Budget
) -> dict[str, float | None]:
    """A stated cap goes to the scope whose cap of that name stopped the job, or else to the
    job's own agent or pipeline. `None` lifts it from all but the deployment, whose caps become
    `own`, the resuming client's.
    """
    per_run, rolling = ("job", "pipeline") if job.kind == "pipeline" else ("run", "agent")
    changes = dict(earlier)
    for cap, limit in (budget.model_dump(exclude_unset=True) if budget else {}).items():
        if cap == "on_full":
            changes[WAITS] = float(limit == "wait")
        elif limit is None:
            changes = {name: n for name, n in changes.items() if name.split(":")[1] != cap}
            changes.update({f"{kind}:{cap}": None for kind in get_args(ScopeKind)})
        elif stopped and stopped.cap == cap:
            changes[_change_key(stopped.kind, cap, stopped.agent)] = limit
        else:
            own_kind = per_run if cap.endswith("_run") else rolling
            changes[_change_key(own_kind, cap, job.name)] = limit
    return {**changes, **{f"deployment:{cap}": getattr(own, cap) for cap in CAPS}}


def scopes_of_job(job: JobSpec, changes: Changes, own: Budget) -> list[Scope]:
    """With the caps that a resume changed, and this worker's budget for the deployment."""
    stated = next(_changed(s, changes) for s in job.scopes if s.kind == "deployment")
    deployment = _tightest([stated.caps, own.caps()])
    waits = stated.waits or own.on_full == "wait"
    scopes = [Scope("deployment", "all", _rolling(deployment), waits)]
    for scope in (_changed(s, changes) for s in job.scopes if s.kind != "deployment"):
        caps = _tightest([scope.caps, _per_run(deployment)]) if scope.kind == "job" else scope.caps
        scopes.append(structs.replace(scope, caps=caps))
    return scopes


def agent_scope(agent: Agent, changes: Changes) -> Scope:
    stated, every = _rolling(agent.budget.stated().caps()), _rolling(agent.budget.caps())
    defaults = {name: cap for name, cap in every.items() if name not in stated}
    scope = Scope("agent", agent.name, stated, agent.budget.on_full == "wait", defaults)
    return _changed(scope, changes, agent.name)


def lineage(run: RunSpec, agent: Agent) -> tuple[Scope, ...]:
    """A run's scope and then its agent's, for the runs above and for this one."""
    own = (Scope("run", run.id, _per_run(agent.budget.caps())), agent_scope(agent, {}))
    return (*run.inherited, *own)


def scopes_of(
    run: RunSpec, agent: Agent, job: JobSpec, changes: Changes, own: Budget
) -> list[Scope]:
    scopes, found = lineage(run, agent), []
    for of_run, of_agent in zip(scopes[::2], scopes[1::2], strict=True):
        found += [_changed(one, changes, of_agent.name) for one in (of_run, of_agent)]
        # A map is as large as its user made it, so it is no runaway.
        if found[-1].defaults and run.item is None:
            name = of_agent.name + (f"{TENANT_SEPARATOR}{job.tenant}" if job.tenant else "")
            found.append(Scope("default", name, found[-1].defaults, found[-1].waits))
    # An agent that delegates to a namesake must not be charged twice.
    merged: dict[tuple[str, str], Scope] = {}
    for scope in found:
        caps = _tightest([merged.get((scope.kind, scope.name), scope).caps, scope.caps])
        merged[scope.kind, scope.name] = structs.replace(scope, caps=caps)
    return [*merged.values(), *scopes_of_job(job, changes, own)]


def _scope(kind: ScopeKind, name: str, budget: Budget) -> Scope:
    return Scope(kind, name, budget.caps(), budget.on_full == "wait")


def _change_key(kind: str, cap: str, agent: str) -> str:
    return f"{kind}:{cap}:{agent}" if kind in ("run", "agent") else f"{kind}:{cap}"


def _changed(scope: Scope, changes: Changes, agent: str = "") -> Scope:
    def limit(cap: str) -> float | None:
        for_all = changes.get(f"{scope.kind}:{cap}", scope.caps.get(cap))
        return changes.get(_change_key(scope.kind, cap, agent), for_all)

    def is_changed(cap: str) -> bool:
        return f"{scope.kind}:{cap}" in changes or _change_key(scope.kind, cap, agent) in changes

    caps = {name: cap for name in CAPS if (cap := limit(name)) is not None}
    defaults = {name: cap for name, cap in scope.defaults.items() if not is_changed(name)}
    return Scope(scope.kind, scope.name, caps, bool(changes.get(WAITS, scope.waits)), defaults)


def _per_run(caps: Caps) -> Caps:
    return {name: cap for name, cap in caps.items() if name.endswith("_run")}


def _rolling(caps: Caps) -> Caps:
    return {name: cap for name, cap in caps.items() if not name.endswith("_run")}


def _tightest(all_caps: Iterable[Caps]) -> Caps:
    tightest: Caps = {}
    for caps in all_caps:
        for name, cap in caps.items():
            tightest[name] = min(cap, tightest.get(name, cap))
    return tightest
