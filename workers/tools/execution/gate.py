"""Decides what happens to one tool call before any of the user's code runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from warmfront.shared.definitions.tools import CALL_TOOL, DELEGATE, DISCOVER, RECALL, Tool
from warmfront.shared.errors import did_you_mean
from warmfront.shared.json_schema.validation import problems_with
from warmfront.shared.records.jobs import Approval
from warmfront.shared.records.messages import ToolCall, ToolDef, ToolReference
from warmfront.shared.store import Store
from warmfront.shared.text import digest
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.context.placeholders import holds_marker
from warmfront.workers.context.view import View
from warmfront.workers.tools.builtin.delegation import delegate
from warmfront.workers.tools.builtin.recall import recall
from warmfront.workers.tools.execution.invocation import StuckCalls
from warmfront.workers.tools.execution.results import Result, refused
from warmfront.workers.tools.execution.toolbox import Toolbox

Waiting = Literal["approval", "children"]
STARTS = 3
"""Even an idempotent tool is given up on if it keeps taking its worker down."""
HOLDS_MARKER = (
    "its arguments hold a bracketed note that stands for hidden text. Such notes are added when "
    "the conversation is shortened, and are never real content. Send the full text."
)
UNKNOWN_OUTCOME = Result(
    "This call was interrupted, and whether it took effect is unknown. Check before repeating it.",
    is_error=True,
)


@dataclass(frozen=True)
class Gate:
    session: OpenSession
    toolbox: Toolbox
    store: Store
    stuck_calls: StuckCalls

    def admit(self, call: ToolCall) -> Tool | Result | Waiting:
        """The tool to run, the answer if none needs to, or what the call waits for."""
        view = self.session.view
        definition = view.head.tools.get(call.name)
        if call.name == CALL_TOOL:
            return refused(f"{CALL_TOOL} needs a name and an object of arguments.")
        if definition is None:
            return refused(
                f"there is no tool {call.name!r}.{did_you_mean(call.name, view.head.tools)}"
            )
        if call.name != RECALL and call.id not in view.started_calls and holds_marker(call.input):
            return refused(HOLDS_MARKER)
        if call.name in (RECALL, DISCOVER, DELEGATE):
            return _bad_arguments(call, definition) or self._built_in(call)

        tool = self.toolbox.get(call.name)
        starts = view.started_calls.count(call.id)
        if starts and not (tool and tool.idempotent and starts < STARTS):
            return UNKNOWN_OUTCOME
        if tool is None:
            return refused(
                f"{call.name} is no longer available. {self.toolbox.why_missing()}".strip()
            )
        if reason := self.toolbox.refusal(tool) or self.stuck_calls.refusal(tool.name):
            return refused(reason)
        if tool.has_side_effects and (reason := _unread_instructions(view, definition)):
            return refused(reason)
        return _bad_arguments(call, tool) or (self._approval(call, tool) if tool.approval else tool)

    def _built_in(self, call: ToolCall) -> Result | Waiting:
        if call.name == RECALL:
            return recall(self.session, self.store, call.input)
        if call.name == DELEGATE:
            return delegate(self.session, self.store, call) or "children"
        found = self.toolbox.search(call.input["query"])
        if deferred := [name for name in found if self.session.view.head.tools[name].deferred]:
            return Result(blocks=tuple(map(ToolReference, deferred)))
        return Result(f"You already have: {', '.join(found)}." if found else "No tool matches.")

    def _approval(self, call: ToolCall, tool: Tool) -> Tool | Result | Waiting:
        run, jobs = self.session.run, self.store.jobs
        name = digest(run.id, str(self.session.view.fence_id), call.id)[:12]
        approval = Approval(
            id=name, job=run.job, step=run.step, run=run.id, tool=tool.name, arguments=call.input
        )
        decision = jobs.decision_in(self.store.commit(jobs.seek_approval(approval))[0])
        if decision is None:
            return "approval"
        return (
            tool if decision.approved else refused(f"a person rejected it. {decision.note}".strip())
        )


def guide_is_shown(view: View, name: str, before: int | None = None) -> bool:
    return any(e.guide_for == name and (before is None or e.id < before) for e in view.entries)


def _unread_instructions(view: View, definition: ToolDef) -> str | None:
    """Only what came before the reply counts: that is what the model had seen when it called."""
    name = definition.name
    if definition.guide and not guide_is_shown(view, name, view.fence_id):
        return "read this tool's guide, then call it again."
    seen = (entry for entry in view.entries if entry.id < view.fence_id)
    if definition.deferred and not any(ToolReference(name) in entry.blocks for entry in seen):
        return f"load {name} with {DISCOVER} and read its definition, then call it again."
    return None


def _bad_arguments(call: ToolCall, tool: Tool | ToolDef) -> Result | None:
    try:
        problems = problems_with(call.input, tool.input_schema)
    except Exception as error:
        problems = f"the schema cannot be applied ({error})"
    return refused(f"bad arguments. {problems}") if problems else None
