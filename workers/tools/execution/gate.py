"""Decides what happens to one tool call before any of the user's code runs."""

from __future__ import annotations

import copy
import logging
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import structs
from pydantic_core import to_json

from warmfront.shared.definitions.tools import CALL_TOOL, DELEGATE, DISCOVER, RECALL, Tool
from warmfront.shared.errors import did_you_mean
from warmfront.shared.json_schema.validation import problems_with
from warmfront.shared.records.jobs import Approval, Decision
from warmfront.shared.records.messages import ToolCall, ToolDef, ToolReference
from warmfront.shared.store import Store
from warmfront.shared.text import digest
from warmfront.shared.user_code.hooks import failure_of, with_context
from warmfront.workers.agent.hooks import Hooks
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


RULE_SECONDS = 60

logger = logging.getLogger("warmfront")


class Admitted(NamedTuple):
    call: ToolCall
    """With the arguments that it runs with."""
    tool: Tool
    shown: ToolCall
    """With those of the model or a person. What a hook adds may come from the deps."""
    note: str = ""


@dataclass(frozen=True)
class Gate:
    session: OpenSession
    toolbox: Toolbox
    store: Store
    stuck_calls: StuckCalls
    hooks: Hooks

    def admit(self, call: ToolCall) -> Admitted | Result | Waiting:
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
        return _bad_arguments(call, tool) or self._by_users_rules(call, tool)

    def _built_in(self, call: ToolCall) -> Result | Waiting:
        if call.name == RECALL:
            return recall(self.session, self.store, call.input)
        if call.name == DELEGATE:
            return delegate(self.session, self.store, call) or "children"
        found = self.toolbox.search(call.input["query"])
        if deferred := [name for name in found if self.session.view.head.tools[name].deferred]:
            return Result(blocks=tuple(map(ToolReference, deferred)))
        return Result(f"You already have: {', '.join(found)}." if found else "No tool matches.")

    def _by_users_rules(self, sent: ToolCall, tool: Tool) -> Admitted | Result | Waiting:
        """The hooks, and then a person, who has the last word. Neither is asked twice."""
        run, jobs = self.session.run, self.store.jobs
        name = digest(run.id, str(self.session.view.fence_id), sent.id)[:12]
        is_pending, decision = (
            jobs.approval_state(run.job, name) if tool.approval else (False, None)
        )
        if is_pending:
            return "approval"
        if decision:
            return _as_decided(sent, tool, decision)
        call, objection = self.hooks.before_tool(sent)
        if objection:
            return refused(objection.reason)
        if call != sent and _bad_arguments(call, tool):
            logger.error("A hook gave %s arguments that do not fit its schema.", tool.name)
            return refused("a hook changed its arguments to ones that do not fit.")
        if not self._needs_approval(call, tool):
            return Admitted(call, tool, sent)
        approval = Approval(
            id=name,
            job=run.job,
            step=run.step,
            run=run.id,
            tool=tool.name,
            arguments=call.input,
            input_schema=tool.input_schema,
        )
        self.store.commit(jobs.seek_approval(approval), self.store.sessions.tell_queue(run.session))
        return "approval"

    def _needs_approval(self, call: ToolCall, tool: Tool) -> bool:
        """A rule that fails leaves it to a person."""
        if tool.approval_rule is None:
            return tool.approval
        context, arguments = self.hooks.context_of(call), copy.deepcopy(call.input)
        answer = self.hooks.call(with_context(tool.approval_rule, context, arguments), RULE_SECONDS)
        try:
            return bool(answer())
        except Exception as error:
            failure_of(f"approval of {tool.name}", error)
            return True


def _as_decided(sent: ToolCall, tool: Tool, decision: Decision) -> Admitted | Result:
    if not decision.approved:
        return refused(f"a person rejected it. {decision.note}".strip())
    call = sent if decision.arguments is None else structs.replace(sent, input=decision.arguments)
    if not decision.changed:
        return Admitted(call, tool, sent)
    said = f"A person changed these arguments: {to_json(decision.changed).decode()}"
    shown = structs.replace(sent, input=sent.input | decision.changed)
    note = f"[{said} {decision.note}".strip() + "]\n"
    return _bad_arguments(call, tool) or Admitted(call, tool, shown, note)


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
