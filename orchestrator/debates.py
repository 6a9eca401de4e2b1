"""Whose turn it is in a debate, and what they are told. Each speaker keeps one session."""

from __future__ import annotations

from collections.abc import Sequence

from warmfront.shared.pipeline import Debate
from warmfront.shared.text import tagged


def turns_in(debate: Debate) -> int:
    return len(debate.agents) * debate.rounds + bool(debate.judge)


def speaker(debate: Debate, turn: int) -> int:
    """A position in the debate's cast."""
    count = len(debate.agents)
    return turn % count if turn < count * debate.rounds else count


def speaks_again(debate: Debate, turn: int) -> bool:
    return turn < len(debate.agents) * (debate.rounds - 1)


def is_opening(debate: Debate, turn: int) -> bool:
    """Whether this turn begins its speaker's session."""
    return turn < len(debate.agents) or speaker(debate, turn) == len(debate.agents)


def transcript(debate: Debate, said: Sequence[str], start: int = 0) -> str:
    count = len(debate.agents)
    return "\n".join(
        tagged("speech", f"{debate.agents[turn % count].name}, round {turn // count + 1}:\n{text}")
        for turn, text in enumerate(said[start:], start)
    )


def message(debate: Debate, task: str, said: Sequence[str]) -> str:
    turn, count = len(said), len(debate.agents)
    if speaker(debate, turn) == count:
        return f"{task}\n\n{transcript(debate, said)}\n\nYou are the judge. Give your verdict."
    cue = f"Round {turn // count + 1} of {debate.rounds}: it is your turn."
    if turn >= count:
        return f"{transcript(debate, said, turn - count + 1)}\n\n{cue}"
    names = ", ".join(agent.name for agent in debate.agents)
    part = f"This is a debate among {names}. You are {debate.agents[turn].name}. {cue}"
    return "\n\n".join(filter(None, [task, transcript(debate, said), part]))
