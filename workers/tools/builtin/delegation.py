"""The `delegate` tool. Children are runs of the same job, so the parent can leave its slot."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

from warmfront.shared.definitions.tools import DELEGATE
from warmfront.shared.errors import Failure
from warmfront.shared.limits import DELEGATION_WIDTH
from warmfront.shared.records.jobs import Ask, Outcome, RunSpec, Setup
from warmfront.shared.records.messages import ToolCall
from warmfront.shared.scopes import lineage
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op
from warmfront.shared.text import digest, tagged
from warmfront.workers.agent.cancellation import Halt
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.context.recent import real_call
from warmfront.workers.tools.execution.results import Result, refused


def delegate(session: OpenSession, store: Store, call: ToolCall) -> Result | None:
    """Starts the children that have not run. Returns `None` until all of them have ended."""
    lease, tasks = session.journal.lease, call.input["tasks"]
    assert lease
    if gone := [task["agent"] for task in tasks if not session.agent.delegate(task["agent"])]:
        return refused(f"{gone[0]} is no longer available.")
    if len(tasks) + _tasks_before(session, call) > DELEGATION_WIDTH:
        return refused(f"at most {DELEGATION_WIDTH} tasks can be delegated at a time.")
    stem = f"{session.run.id}.{digest(call.id, str(session.view.fence_id))[:8]}"
    children = [f"{stem}-{number}" for number in range(len(tasks))]
    store.commit(
        *_creation(session, store, children, call.input), store.runs.spawn(lease, children)
    )

    outcomes = [outcome for outcome in store.runs.outcomes(children) if outcome]
    if len(outcomes) < len(children):
        return None
    failures = [outcome.failure for outcome in outcomes if outcome.failure]
    for failure in failures:
        # The call stays open, so that a resume runs these children again.
        if failure.stops_job or _is_a_cap_above(session, failure):
            raise Halt(failure)
    parts = (_answer(task["agent"], one) for task, one in zip(tasks, outcomes, strict=True))
    return Result("\n".join(parts), is_error=len(failures) == len(tasks))


def _tasks_before(session: OpenSession, call: ToolCall) -> int:
    """In the same reply. Those calls have been admitted, or they would not be open."""
    calls = map(real_call, session.view.open_calls.values())
    earlier = takewhile(lambda other: other.id != call.id, calls)
    tasks = (other.input.get("tasks") for other in earlier if other.name == DELEGATE)
    return sum(len(one) for one in tasks if isinstance(one, list))


def _is_a_cap_above(session: OpenSession, failure: Failure) -> bool:
    shared = {scope.name for scope in lineage(session.run, session.agent) if scope.kind == "run"}
    return failure.kind == "budget" and failure.details["name"] in shared


def _answer(agent: str, outcome: Outcome) -> str:
    text = f"Failed: {outcome.failure.message}" if outcome.failure else outcome.text
    return tagged("answer", f"From {agent}:\n{text}")


def _creation(
    session: OpenSession, store: Store, children: list[str], arguments: dict[str, Any]
) -> list[Op]:
    parent, blobs, progress = session.run, store.blobs, session.view.progress
    pinned = session.view.pinned
    assert progress and pinned
    owner, ops = f"job:{parent.job}", []

    def held(text: str) -> str:
        ref, hold = blobs.hold(owner, text.encode())
        ops.append(hold)
        return ref

    context = arguments.get("context", "").strip()
    shared = (held(tagged("context", context)),) if context else ()
    wanted = {task["agent"] for task in arguments["tasks"]}
    agents = {agent.name: agent for agent in session.agent.delegates if agent.name in wanted}
    stored = {name: held(agent.model_dump_json()) for name, agent in agents.items()}
    has_siblings = len(children) > 1
    for child, task in zip(children, arguments["tasks"], strict=True):
        agent = agents[task["agent"]]
        # A role goes after the context, so that children who differ only in role share that.
        moves_role = bool(shared and agent.role and agent.instructions.strip())
        ask = Ask(
            text=task["task"] if task["task"].strip() else "Do what your instructions say.",
            shared=shared,
            cuts=(1,) if shared and has_siblings else (),
            role=agent.system_text[len(agent.instructions) :].strip() if moves_role else "",
            channel=progress.asked.channel,
            trust=parent.ask.trust,
        )
        spec = RunSpec(
            id=child,
            job=parent.job,
            step=parent.step,
            session=child,
            agent=stored[agent.name],
            agent_name=agent.name,
            code=(*parent.code, agent.name),
            ask=ask,
            setup=Setup(role_in_message=moves_role, allowed_tools=pinned.allowed_tools),
            share=digest(stored[agent.name], *shared) if has_siblings else "",
            item=parent.item,
            schedule=parent.schedule,
            parent=parent.id,
            inherited=lineage(parent, session.agent),
        )
        ops.append(store.runs.create(spec))
    return ops
