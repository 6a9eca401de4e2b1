"""The agent loop. All of its state is in the log, so any worker can pick it up at any step."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from warmfront.shared.errors import Failure
from warmfront.shared.records.jobs import Ask, Outcome
from warmfront.shared.records.session_log import Asked, Edited, Nudged, Rejected, Resumed, Withdrawn
from warmfront.shared.store import Store
from warmfront.workers.agent.answers import conclude, on_repetition
from warmfront.workers.agent.cancellation import Control, Halt, Pause
from warmfront.workers.agent.fallback import Fallback
from warmfront.workers.agent.hooks import Hooks
from warmfront.workers.agent.model_step import ModelStep
from warmfront.workers.agent.prefix import PrefixPinner
from warmfront.workers.agent.retries import Retries
from warmfront.workers.agent.session import OpenSession
from warmfront.workers.compaction.rewriting import commit_repairs
from warmfront.workers.context.preamble import asked
from warmfront.workers.context.repairs import (
    without_any_thinking,
    without_native,
    without_refused_media,
)
from warmfront.workers.providers.base import ProviderFault
from warmfront.workers.tools.execution.round import ToolRound

OVERFLOWS = 3
_ABOUT_NATIVE = re.compile(
    r"(?i)citation|server.?(side.)?tool|_tool_result|encrypted|input tag|unknown name"
)
AGAIN = "[Give your whole reply, from its start.]"


@dataclass
class Loop:
    session: OpenSession
    store: Store
    control: Control
    retries: Retries
    pinner: PrefixPinner
    model_step: ModelStep
    fallback: Fallback
    tool_round: ToolRound
    hooks: Hooks
    output_type: TypeAdapter[Any] | None
    _overflows: int = 0

    def run(self, attempt: int) -> Outcome:
        session = self.session
        self._open(attempt)
        while progress := session.view.progress:
            if progress.stop:
                self._overflows += progress.stop == "window"
                ending = conclude(progress, session.agent, self.output_type)
                if not isinstance(ending, Nudged):
                    return ending
                session.journal.commit([ending])
            self.control.check()
            if self.control.is_draining():
                raise Pause("handover", 0)
            if session.view.open_calls:
                self.tool_round.run()
                if isinstance(reaction := on_repetition(progress), Outcome):
                    return reaction
                if reaction:
                    session.journal.commit([reaction])
            elif progress.steps < session.agent.max_steps:
                self._step()
            else:
                message = (
                    f"Agent {session.agent.name!r} reached max_steps ({session.agent.max_steps})."
                )
                raise Halt(Failure("max_steps", message))
        raise AssertionError("A turn was opened, so there is progress.")

    def _open(self, attempt: int) -> None:
        session = self.session
        run, view, now = self.hooks.screen_message(), session.view, self.store.clock()
        progress = view.progress
        if (
            progress
            and progress.asked.run == run.id
            and _content(progress.asked) == _content(run.ask)
        ):
            if progress.attempt < attempt:
                again = [Nudged("retry", AGAIN)] if progress.was_interrupted else []
                session.journal.commit([Resumed(attempt), *again])
            return
        if view.open_calls:
            self.tool_round.abandon()
        if progress and progress.was_refused:
            session.journal.commit([Withdrawn()], [session.journal.event("context.withdrawn")])
        event = asked(run, attempt, view, now, session.agent.context.workspace_instructions)
        returned = [self.store.agent_stats.end_wait(run.session, now)] if run.is_chat else []
        self.pinner.open_turn(event, returned)

    def _step(self) -> None:
        self.fallback.choose()
        try:
            self.model_step.take(self._overflows)
        except ProviderFault as fault:
            self._recover(fault)
        except Pause as pause:
            raise self.fallback.shortened(pause) from None
        else:
            self.retries.clear()
            self.fallback.answered()
            self._overflows = 0

    def _recover(self, fault: ProviderFault) -> None:
        session = self.session
        if fault.kind != "too_long":
            self._overflows = 0  # The prompt has been cut already, and is not what failed.
        if fault.kind == "too_long" and self._overflows < OVERFLOWS:
            self._overflows += 1
        elif fault.kind == "too_long":
            session.journal.commit([Rejected()])
            raise Halt(Failure("context", str(fault)))
        elif commit_repairs(session, self._repairs(fault)) or self.fallback.moves_after(fault):
            pass
        elif fault.kind in ("credentials", "quota"):
            raise Halt(Failure("credentials", str(fault)))
        elif fault.passes:
            self.retries.after(fault)
        else:
            session.journal.commit([Rejected()])
            raise Halt(Failure("provider", str(fault)))

    def _repairs(self, fault: ProviderFault) -> list[Edited]:
        view, policy = self.session.view, self.session.agent.context
        if fault.kind == "stale_thinking":  # Gemini's server tools have signatures too.
            return without_any_thinking(view, "rejected") or without_native(view, policy)
        if fault.kind not in ("attachment", "invalid"):
            return []
        if _ABOUT_NATIVE.search(str(fault)) and (edits := without_native(view, policy)):
            return edits
        return without_refused_media(view, policy) if fault.kind == "attachment" else []


def _content(message: Ask | Asked) -> object:
    """A resume may give a run other input."""
    documents = (one for part in (*message.documents, message.media) for one in part)
    return message.text, message.shared, [one.ref for one in documents], message.version
