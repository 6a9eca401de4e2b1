"""A run's hooks, on the worker: each sees its value before the log does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from warmfront.shared.definitions.context import RunContext
from warmfront.shared.definitions.hooks import Hook, HookPoint
from warmfront.shared.errors import Failure
from warmfront.shared.records.jobs import RunSpec
from warmfront.shared.records.messages import Text, ToolCall, text_of
from warmfront.shared.records.session_log import Replied
from warmfront.shared.store import Store
from warmfront.shared.store.connection import Op
from warmfront.shared.user_code.hooks import V, Verdict, screened, through_hooks
from warmfront.workers.agent.answers import canonical_answer
from warmfront.workers.agent.cancellation import Control, Halt, LeaseLost
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.runtime.contexts import Contexts
from warmfront.workers.runtime.threads import POOL

WITHHELD = "[That reply was withheld.]"
UNSCREENED = (
    "The session's history was imported without the agent's hook {hook!r}, so it is not sent. "
    "Delete the session, and import it with an agent that has the hook."
)


@dataclass(frozen=True)
class Hooks:
    session: OpenSession
    hooks: Sequence[Hook]
    contexts: Contexts
    store: Store
    control: Control

    def on(self, point: HookPoint) -> list[Hook]:
        return [hook for hook in self.hooks if hook.on == point]

    def context_of(self, call: ToolCall) -> RunContext:
        return self.contexts.for_call(str(self.session.view.fence_id), call.id)

    def call(self, function: Callable[[], Any], seconds: float) -> Callable[[], Any]:
        """A `Caller`. A cancel or a shutdown is raised here, so it never passes for a verdict."""
        future = POOL.submit(lambda: POOL.loops.finish(function(), seconds))
        self.control.wait([future], seconds)
        return lambda: future.result(0)

    def screen_message(self) -> RunSpec:
        """Runs the message hooks that the client could not, and stores what they leave."""
        run, lease = self.session.run, self.session.journal.lease
        self._require_screened_import()
        due = [hook for hook in self.on("message") if hook.name not in run.ask.screened]
        if due and lease and not run.ask.blocked:
            context, blobs, holds = self.contexts.for_call("message"), self.store.blobs, list[Op]()

            def held(text: str) -> str:
                ref, hold = blobs.hold(run.owner, text.encode())
                holds.append(hold)
                return ref

            shared = [blobs.get(ref).decode() for ref in run.ask.shared]
            ask, shared = screened(due, self.call, context, run.ask, shared)
            run = structs.replace(run, ask=structs.replace(ask, shared=tuple(map(held, shared))))
            if not self.store.commit(*holds, self.store.sessions.replace_message(lease, run))[-1]:
                raise LeaseLost
        if run.ask.blocked:
            raise Halt(run.ask.blocked)
        return run

    def _require_screened_import(self) -> None:
        """Only the client can screen a history, since the log is never rewritten."""
        view = self.session.view
        if view.pinned is None and view.progress:
            for hook in self.on("message"):
                if hook.name not in view.progress.asked.screened:
                    raise Halt(Failure("configuration", UNSCREENED.format(hook=hook.name)))

    def before_tool(self, call: ToolCall) -> Verdict[ToolCall]:
        return self._through("before_tool", lambda: self.context_of(call), call)

    def after_tool(self, call: ToolCall, text: str) -> Verdict[str]:
        return self._through("after_tool", lambda: self.context_of(call), text, call)

    def review(self, reply: Replied) -> Replied:
        """The reply as it is to be stored. One that was cut off counts, since it is stored too."""
        view, said = self.session.view, text_of(reply.blocks)
        has_calls = any(isinstance(block, ToolCall) for block in reply.blocks)
        if has_calls or not (self.on("answer") and view.progress and said.strip()):
            return reply
        earlier = view.progress.answer if view.progress.continuing else ""
        whole = earlier + said
        valid = canonical_answer(whole, self.session.agent) if reply.stop == "end" else None
        context = self.contexts.for_call("answer", str(view.length))
        text, objection = self._through("answer", lambda: context, valid or whole)
        if objection and valid is None and self.session.agent.output is not None:
            # A hook may count on its type. The model is asked again, as for any invalid answer.
            text, objection = (WITHHELD if objection.kind == "block" else text), None
        if objection and objection.kind == "block":
            return Replied((), "refused", reply.call, objection=objection)
        if reply.stop != "end":
            objection = None
        if text == whole:
            return structs.replace(reply, objection=objection)
        # Thinking and citations may hold what the hook removed.
        restarts = not text.startswith(earlier)
        new = text if restarts else text[len(earlier) :]
        blocks = (Text(new),) if new.strip() else ()
        return Replied(blocks, reply.stop, reply.call, objection=objection, restarts=restarts)

    def _through(
        self, point: HookPoint, context: Callable[[], RunContext], value: V, *before: ToolCall
    ) -> Verdict[V]:
        hooks = self.on(point)
        return (
            through_hooks(hooks, self.call, context(), value, *before) if hooks else Verdict(value)
        )
