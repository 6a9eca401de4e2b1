"""The `delegate` tool. Children are runs of the same job, so the parent can leave its slot."""

from __future__ import annotations

from typing import Any

from warmfront.shared.messages import ToolCall
from warmfront.shared.scopes import lineage
from warmfront.shared.store.connection import Op
from warmfront.shared.text import digest, tagged
from warmfront.shared.work import Ask, RunSpec
from warmfront.workers.tools.results import Result, refused
from warmfront.workers.work import Work


def delegate(work: Work, call: ToolCall) -> Result | None:
    """Starts the children that have not run. Nothing, until all of them have ended."""
    store, lease, tasks = work.store, work.control.lease, call.input["tasks"]
    assert lease
    if gone := [task["agent"] for task in tasks if not work.agent.delegate(task["agent"])]:
        return refused(f"{gone[0]} is no longer available.")
    stem = f"{work.run.id}.{digest(call.id, str(work.view.fence_id))[:8]}"
    children = [f"{stem}-{number}" for number in range(len(tasks))]
    store.db.run(*_creation(work, children, call.input), store.runs.spawn(lease, children))

    outcomes = list(store.runs.outcomes(children))
    parts, failures = [], 0
    for task, outcome in zip(tasks, outcomes, strict=True):
        if outcome is None:
            return None
        failures += bool(outcome.failure)
        text = f"Failed: {outcome.failure.message}" if outcome.failure else outcome.text
        parts.append(tagged("answer", f"From {task['agent']}:\n{text}"))
    return Result("\n".join(parts), is_error=failures == len(tasks))


def _creation(work: Work, children: list[str], arguments: dict[str, Any]) -> list[Op]:
    parent, blobs, progress = work.run, work.store.blobs, work.view.progress
    assert progress
    owner, ops = f"job:{parent.job}", []

    def held(text: str) -> str:
        ref, hold = blobs.hold(owner, text.encode())
        ops.append(hold)
        return ref

    context = arguments.get("context", "").strip()
    shared = (held(tagged("context", context)),) if context else ()
    wanted = {task["agent"] for task in arguments["tasks"]}
    agents = {a.name: held(a.model_dump_json()) for a in work.agent.delegates if a.name in wanted}
    for child, task in zip(children, arguments["tasks"], strict=True):
        ask = Ask(
            text=task["task"] if task["task"].strip() else "Do what your instructions say.",
            shared=shared,
            cuts=(1,) if shared and len(children) > 1 else (),
            readers=(sum(other["agent"] == task["agent"] for other in arguments["tasks"]),) * 2,
            channel=progress.asked.channel,
            trust=parent.ask.trust,
        )
        spec = RunSpec(
            id=child,
            job=parent.job,
            step=parent.step,
            session=child,
            agent=agents[task["agent"]],
            agent_name=task["agent"],
            code=(*parent.code, task["agent"]),
            ask=ask,
            item=parent.item,
            parent=parent.id,
            inherited=lineage(parent, work.agent),
        )
        ops.append(work.store.runs.create(spec))
    return ops
