"""Agents answer one another in turn. Each speaker keeps one session."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import structs

from warmfront.orchestrator.pipeline.kinds.agent import AgentKind, Turn
from warmfront.shared.definitions.pipeline import Debate
from warmfront.shared.records.jobs import Outcome, StepState
from warmfront.shared.text import tagged


class DebateKind(AgentKind[Debate]):
    is_sequential = True

    def said(self, step: Debate, outcomes: Iterable[Outcome | None]) -> list[str]:
        said = [outcome.text for outcome in outcomes if outcome and not outcome.failure]
        # A resume may find that the last turn was taken, and not yet collected.
        return said[: turns_in(step) - 1]

    def turn(self, step: Debate, number: int) -> Turn:
        count = len(step.agents)
        member = number % count if number < count * step.rounds else count
        is_first = number < count or member == count
        return Turn(member, f"speaker{member}", is_first, number < count * (step.rounds - 1))

    def message(self, step: Debate, task: str, said: Sequence[str]) -> str:
        turn, count = len(said), len(step.agents)
        if turn == count * step.rounds:
            return f"{task}\n\n{transcript(step, said)}\n\nYou are the judge. Give your verdict."
        cue = f"Round {turn // count + 1} of {step.rounds}: it is your turn."
        if turn >= count:
            return f"{transcript(step, said, turn - count + 1)}\n\n{cue}"
        names = ", ".join(agent.name for agent in step.agents)
        part = f"This is a debate among {names}. You are {step.agents[turn].name}. {cue}"
        return "\n\n".join(filter(None, [task, transcript(step, said), part]))

    def completed(self, step: Debate, state: StepState, said: Sequence[str]) -> StepState:
        if state.succeeded < turns_in(step):
            return state
        text = "" if step.judge else transcript(step, said)
        return structs.replace(state, status="succeeded", transcript=text)


def turns_in(debate: Debate) -> int:
    return len(debate.agents) * debate.rounds + bool(debate.judge)


def transcript(debate: Debate, said: Sequence[str], start: int = 0) -> str:
    count = len(debate.agents)
    return "\n".join(
        tagged("speech", f"{debate.agents[turn % count].name}, round {turn // count + 1}:\n{text}")
        for turn, text in enumerate(said[start:], start)
    )
