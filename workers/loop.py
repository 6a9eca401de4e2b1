"""The agent loop. All of its state is in the log, so any worker can pick it up at any step."""

from __future__ import annotations

from warmfront.shared.errors import Failure
from warmfront.shared.log import Edited, Nudged, Rejected, Resumed, Withdrawn
from warmfront.shared.store.runs import Lease
from warmfront.shared.work import Outcome
from warmfront.workers.answers import conclude, on_repetition
from warmfront.workers.context.preamble import asked
from warmfront.workers.context.repairs import without_any_thinking, without_refused_media
from warmfront.workers.outcomes import Halt, Pause
from warmfront.workers.pinning import open_turn
from warmfront.workers.providers.base import ProviderFault
from warmfront.workers.step import repair, take_step
from warmfront.workers.tools.round import ToolRound
from warmfront.workers.tools.toolbox import Toolbox
from warmfront.workers.work import Work

OVERFLOWS = 3
AGAIN = "[Give your whole reply, from its start.]"


class Loop:
    def __init__(self, work: Work, lease: Lease) -> None:
        self._work = work
        self._lease = lease
        self._overflows = 0

    def run(self) -> Outcome:
        work = self._work
        toolbox = Toolbox(work)
        self._open(toolbox)
        while progress := work.view.progress:
            if progress.stop:
                self._overflows += progress.stop == "window"
                ending = conclude(progress, work.agent, work.code.output_model)
                if not isinstance(ending, Nudged):
                    return ending
                work.journal.commit([ending])
            work.control.check()
            if work.runtime.draining.is_set():
                raise Pause("handover", 0)
            if work.view.open_calls:
                ToolRound(work, toolbox).run()
                if isinstance(reaction := on_repetition(progress), Outcome):
                    return reaction
                if reaction:
                    work.journal.commit([reaction])
            elif progress.steps < work.agent.max_steps:
                self._step()
            else:
                message = f"Agent {work.agent.name!r} reached max_steps ({work.agent.max_steps})."
                raise Halt(Failure("max_steps", message))
        raise AssertionError("A turn was opened, so there is progress.")

    def _open(self, toolbox: Toolbox) -> None:
        work, attempt = self._work, self._lease.attempt
        run, view, now = work.run, work.view, work.runtime.clock()
        progress = view.progress
        same_run = progress and progress.asked.run == run.id
        if (
            progress
            and same_run
            and (progress.asked.text, progress.asked.shared) == (run.ask.text, run.ask.shared)
        ):
            if progress.attempt < attempt:
                again = [Nudged("retry", AGAIN)] if progress.was_interrupted else []
                work.journal.commit([Resumed(attempt), *again])
            return
        if view.open_calls:
            ToolRound(work, toolbox).abandon()
        if progress and progress.was_refused:
            work.journal.commit([Withdrawn()], [work.journal.event("context.withdrawn")])
        event = asked(run, attempt, view, now, work.agent.context.workspace_instructions)
        returned = [work.store.warmth.end_wait(run.session, now)] if run.is_chat else []
        open_turn(work, toolbox, event, returned)

    def _step(self) -> None:
        try:
            take_step(self._work, self._overflows)
        except ProviderFault as fault:
            self._recover(fault)
        else:
            self._work.retries.clear()
            self._overflows = 0

    def _recover(self, fault: ProviderFault) -> None:
        work = self._work
        if fault.kind != "too_long":
            self._overflows = 0  # The prompt has been cut already, and is not what failed.
        if fault.kind == "too_long" and self._overflows < OVERFLOWS:
            self._overflows += 1
        elif fault.kind == "too_long":
            work.journal.commit([Rejected()])
            raise Halt(Failure("context", str(fault)))
        elif fault.kind == "credentials":
            raise Halt(Failure("credentials", str(fault)))
        elif fault.passes:
            work.retries.after(fault)
        elif not repair(work, self._repairs(fault)):
            work.journal.commit([Rejected()])
            raise Halt(Failure("provider", str(fault)))

    def _repairs(self, fault: ProviderFault) -> list[Edited]:
        view = self._work.view
        if fault.kind == "attachment":
            return without_refused_media(view, self._work.agent.context)
        return without_any_thinking(view, "rejected") if fault.kind == "stale_thinking" else []
