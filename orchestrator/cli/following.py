"""Follows a job until it ends or waits for a person, and says how it came out."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.due import describe_batches, describe_choice
from warmfront.orchestrator.cli.exits import Exit, exit_for_failure
from warmfront.orchestrator.cli.item_file import checked_path, item_writer
from warmfront.orchestrator.cli.lookup import is_stopped, job_json
from warmfront.orchestrator.cli.progress import Progress
from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.client.job import Job
from warmfront.shared.errors import NotFound
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import Approval
from warmfront.shared.store import Store
from warmfront.shared.store.jobs import JobRecord

LISTED_APPROVALS = 10


@dataclass
class Manner:
    wait: bool = False
    detach: bool = False
    as_json: bool = False
    output: Path | None = None

    def __post_init__(self) -> None:
        self.output = checked_path(self.output, detach=self.detach)


@dataclass
class Follower:
    client: Client
    job: Job
    manner: Manner
    take_over: Callable[[], object] | None = None
    """Called in embedded mode, when the process that ran the job has gone."""
    listener: Callable[[Event], None] | None = None
    """Takes the place of the progress table."""

    def to_the_end(self) -> Exit:
        try:
            if not self.manner.detach:
                self.follow()
            elif self.take_over and not self.client.settings.redis_url:
                self._leave_in_batches(self.take_over)
        except KeyboardInterrupt:
            fate = "stops after the calls under way"
            if self.client.settings.redis_url:
                fate = "goes on in the cluster"
            terminal.note(f"\nThe job {fate}. To pick it up: warmfront resume {self.job.id}")
            return Exit.INTERRUPTED
        return self._conclude()

    def _leave_in_batches(self, take_over: Callable[[], object]) -> None:
        """With no cluster, this process has to run the job for as long as it can go on."""
        if is_stopped(self.client, self.job.info()):
            take_over()
        if batches := self.job.wait_until_batched():
            terminal.note(f"{describe_batches(batches)}.")
            terminal.note(f"To collect them, before that time: warmfront resume {self.job.id}")
        else:
            terminal.note(f"Nothing is in a batch. The job's status is {self.job.status}.")

    def follow(self) -> None:
        progress = Progress(self.client.store, self.job.id)
        with item_writer(self.client.store, progress.record.spec, self.manner.output) as write:
            while True:
                with contextlib.nullcontext() if self.listener else progress.shown():
                    self._until_still(progress, write)
                asks = terminal.can_ask() and not self.manner.as_json
                if progress.record.ended_at or not (asks and self._ask()):
                    return

    def _until_still(self, progress: Progress, write: Callable[[list[Event]], None]) -> None:
        told: set[str] = set()

        def tell_once(subject: str, message: str) -> None:
            if subject not in told:
                told.add(subject)
                progress.note(message)

        while True:
            events, record = progress.advance(), progress.record
            write(events)
            for event in events:
                if self.listener:
                    self.listener(event)
                elif event.type == "tier.chosen":
                    progress.note(describe_choice(event))
            if events:
                continue
            if record.ended_at:
                return
            if not is_stopped(self.client, record):
                told.discard("no worker")
            elif self.client.settings.redis_url:
                message = f"No worker is alive on the queue {record.queue!r}. Start one with "
                tell_once("no worker", f"{message}`warmfront worker --app MODULE`.")
            elif self.take_over:
                self.take_over()
            pending = self.job.approvals() if record.status == "waiting" else []
            for approval in pending[:LISTED_APPROVALS] if self.manner.wait else ():
                tell_once(approval.id, describe_approval(approval))
            if pending and not self.manner.wait and _only_waits(self.client.store, record):
                return

    def _ask(self) -> bool:
        """Whether anything was decided."""
        decided = False
        for approval in self.job.approvals():
            terminal.note(describe_approval(approval, command=False), "yellow")
            answer = terminal.ask("Approve? [y]es, [n]o, or Enter to decide later: ").lower()
            if answer not in ("y", "yes", "n", "no"):
                break
            decided = True
            # Someone else may have decided meanwhile.
            try:
                if answer.startswith("y"):
                    self.job.approve(approval)
                else:
                    self.job.reject(approval, terminal.ask("Why not? "))
            except NotFound as error:
                terminal.note(str(error))
        return decided

    def _conclude(self) -> Exit:
        result = self.job.snapshot()
        if self.manner.as_json:
            terminal.say_json(job_json(self.client, self.job, result))
        elif self.manner.detach:
            terminal.say(self.job.id)
        if self.manner.detach:
            return Exit.OK
        if not self.manner.as_json:
            if len(result.outputs) > 1:
                terminal.console(stderr=True).print(terminal.steps_table(result.outputs), "")
            if result.status == "succeeded":
                terminal.say(result.text)
                terminal.note_sources([] if isinstance(result.data, list) else result.citations)
        usage = terminal.usage_line(result.usage)
        terminal.note(f"Job {self.job.id} {result.status}: {usage}.", "dim")
        if result.failure:
            terminal.note_failure(result.failure)
            caps = result.failure.details.get("cap")
            larger = f" --budget {caps}=AMOUNT" if caps else ""
            if result.failure.details.get("on") != "message":  # It would be blocked again.
                terminal.note(f"To run what is missing: warmfront resume {self.job.id}{larger}")
        elif result.status != "succeeded":
            terminal.note(describe_pending(self.job.approvals()), "yellow")
            return Exit.WAITING
        return exit_for_failure(result.failure)


def describe_approval(approval: Approval, *, command: bool = True) -> str:
    """Whole, since a person must see all that they agree to."""
    what = f"{approval.step} wants to call {approval.tool} with "
    what += json.dumps(approval.arguments, ensure_ascii=False)
    if approval.tool is None:
        quoted = "".join(f"\n  | {line}" for line in approval.task.splitlines())
        what = f"Step {approval.step} waits to begin:{quoted}"
    how = f"\n  warmfront approve {approval.job} {approval.id}    (or reject)"
    return what + (how if command else "")


def describe_pending(approvals: list[Approval]) -> str:
    lines = [describe_approval(approval) for approval in approvals[:LISTED_APPROVALS]]
    if (more := len(approvals) - len(lines)) > 0:
        lines.append(f"And {more:,} more: warmfront show {approvals[0].job} --json")
    return "\n".join(lines)


def _only_waits(store: Store, job: JobRecord) -> bool:
    """Whether nothing more can happen in the job until a person decides."""
    before = store.wave_locks.at_rest(job.id, job.queue)
    all_wait = before is not None and store.runs.open_states(job.id) <= {"waiting"}
    return all_wait and store.wave_locks.at_rest(job.id, job.queue) == before
