"""Runs transcripts through a private client, on a simulated provider and clock."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.demo.trial import own_environment, trial
from warmfront.orchestrator.replay.actor import Actor, Tally
from warmfront.orchestrator.replay.needs import Needs
from warmfront.orchestrator.replay.schedule import LONGEST_WAIT_SECONDS, Scheduled
from warmfront.orchestrator.replay.transcript import GO_ON, Transcript
from warmfront.shared import limits
from warmfront.shared.catalogue.models import Model
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.budget import Budget
from warmfront.shared.definitions.tools import Tool, ToolKind
from warmfront.shared.errors import JobFailed
from warmfront.shared.records.usage import Usage
from warmfront.simulator import Simulator

TICK_SECONDS = 15.0
_KINDS: dict[ToolKind, tuple[str, ...]] = {
    "file_read": ("read", "read_file", "view_file"),
    "file_write": ("write", "edit", "multiedit", "write_file", "edit_file", "apply_patch"),
    "exec": ("bash", "shell", "execute_bash", "run_command"),
    "web": ("webfetch", "websearch", "web_fetch", "web_search"),
}
KINDS = {name: kind for kind, names in _KINDS.items() for name in names}


@dataclass
class Played:
    usage: Usage = field(default_factory=Usage)
    tally: Tally = field(default_factory=Tally)
    usd_by_transcript: list[float] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class _Clock:
    def __init__(self) -> None:
        self.now = time.time()

    def __call__(self) -> float:
        return self.now


@dataclass(frozen=True)
class Player:
    model: Model
    settings: dict[str, Any]
    """Fields of the agent."""
    kinds: dict[str, ToolKind]
    closes: bool
    on_step: Callable[[], None]

    def play(self, schedule: Sequence[Scheduled], needs: Sequence[Needs]) -> Played:
        clock, played = _Clock(), Played()
        with own_environment(live=False), trial(self.model, paced=False, clock=clock) as rig:
            client, simulator = rig.client, rig.simulator
            assert simulator

            def wait(seconds: float) -> None:
                end = clock.now + seconds
                while clock.now + TICK_SECONDS < end and self._may_be_due(simulator, clock.now):
                    clock.now += TICK_SECONDS
                    client.run_due()
                clock.now = end

            sessions = []
            for (transcript, pause), needed in zip(schedule, needs, strict=True):
                wait(pause)
                sessions.append(self._converse(transcript, needed, client, simulator, wait, played))
            wait(LONGEST_WAIT_SECONDS)  # Pings for a user who never comes back are billed too.
            client.run_due()
            played.usage = client.usage()
            played.usd_by_transcript = [client.session(id=name).usage().usd for name in sessions]
        return played

    def _converse(
        self,
        transcript: Transcript,
        needs: Needs,
        client: Client,
        simulator: Simulator,
        wait: Callable[[float], None],
        played: Played,
    ) -> str:
        agent = self.agent(transcript, lambda name, arguments: actor.tool(name, arguments))
        actor = Actor(transcript, needs, agent.context.compaction, played.tally, wait, self.on_step)
        simulator.script, chat, steps = actor.model, client.session(agent), transcript.steps
        while (start := actor.next) < len(steps):
            wait(steps[start].after_seconds if steps[start].asked else 0)
            actor.is_answered = False
            try:
                chat.send(steps[start].asked[: limits.MESSAGE_CHARS // 2] or GO_ON).result()
            except JobFailed as error:
                played.problems.append(f"{transcript.name}, step {actor.next + 1}: {error}")
            if actor.next == start:
                break
        if self.closes:
            chat.close()
        return chat.id

    def agent(self, transcript: Transcript, answer: Callable[[str, dict[str, Any]], str]) -> Agent:
        def function(name: str) -> Callable[..., str]:
            return lambda **arguments: answer(name, arguments)

        tools = [
            Tool(
                tool.name,
                tool.description,
                tool.input_schema,
                function(tool.name),
                self.kinds.get(tool.name) or KINDS.get(tool.name.lower(), "other"),
                binding=None,
            )
            for tool in transcript.tools
        ]
        fields = {
            "name": "replay",
            "model": self.model.name,
            "instructions": transcript.instructions,
            "tools": tools,
            "budget": Budget.unlimited(),
            "max_steps": limits.AGENT_STEPS,
            "max_tokens": self.model.max_output,
        }
        return Agent.model_validate(fields | self.settings)

    def _may_be_due(self, simulator: Simulator, now: float) -> bool:
        """Nothing is, once every cache has lapsed."""
        lifetime = self.model.lifetime("1h") + TICK_SECONDS
        return bool(simulator.calls) and now < simulator.calls[-1].at + lifetime
