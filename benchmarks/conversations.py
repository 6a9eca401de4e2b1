"""Seeded conversations with the sizes, gaps and back-references of agents at work."""

import random
from dataclasses import dataclass, field

VOCABULARY = """order cache parse value index queue route token limit batch merge state event table
field check build retry trace store query shape layer point range guard model frame chunk group"""
WORDS = VOCABULARY.split()
TOOLS = {"read_file": "file_read", "edit_file": "file_write", "shell": "exec", "lookup": "other"}
FAR_REFERENCES = 0.1
"""The share of references that may reach any earlier result, however old."""


@dataclass
class ToolStep:
    tool: str
    arguments: dict
    result: str
    seconds: float
    needs: str | None
    """A name from an earlier result, which the model must see before it can make this call."""


@dataclass
class Turn:
    after_seconds: float
    text: str
    steps: list[ToolStep]
    answer: str


@dataclass
class Conversation:
    instructions: str
    turns: list[Turn]
    is_closed: bool


@dataclass
class Writer:
    chance: random.Random
    files: dict[str, str] = field(default_factory=dict)
    names_by_result: list[list[str]] = field(default_factory=list)

    def prose(self, chars):
        return " ".join(self.chance.choices(WORDS, k=max(1, round(chars / 6)))) + "."

    def size(self, median, most):
        return min(most, median * self.chance.lognormvariate(0, 1.1))

    def listing(self, chars):
        """Lines of words, among which a few names recur, as in code or a log."""
        pick = self.chance
        names = [
            f"{'_'.join(pick.sample(WORDS, 2))}_{pick.randrange(1000)}"
            for _ in range(2 + int(chars // 600))
        ]
        lines = (f"{pick.choice(names)} {self.prose(40)}" for _ in range(1 + int(chars // 60)))
        return "\n".join(lines)

    def reference(self):
        known, pick = self.names_by_result, self.chance
        if not known or pick.random() < 0.4:
            return None
        if pick.random() < FAR_REFERENCES:
            return pick.choice(pick.choice(known))
        return pick.choice(known[-1 - min(len(known) - 1, int(pick.expovariate(0.3)))])

    def step(self, tool):
        needs, pick = self.reference(), self.chance
        path, seconds = f"src/{pick.choice(WORDS)}.py", pick.uniform(2, 12)
        if tool == "read_file":
            arguments = {"target": path, "path": path}
            result = self.files.setdefault(path, self.listing(self.size(4_000, 40_000)))
        elif tool == "edit_file":
            arguments, result = {"target": self.prose(self.size(500, 8_000)), "path": path}, "Done."
            self.files.pop(path, None)
        else:
            arguments, result = {"target": self.prose(80)}, self.listing(self.size(900, 30_000))
            if tool == "shell" and pick.random() < 0.02:
                seconds = pick.uniform(120, 900)  # A build, or a whole test suite.
        if tool != "edit_file":
            self.names_by_result.append([line.split()[0] for line in result.splitlines()])
        return ToolStep(tool, arguments, result, seconds, needs)

    def turn(self, after_seconds, tools):
        steps = [self.step(tool) for tool in tools]
        return Turn(after_seconds, self.prose(self.size(200, 4_000)), steps, self.prose(600))

    def coding_tools(self, count):
        return self.chance.choices(["read_file", "edit_file", "shell"], [3, 2, 4], k=count)

    def absence(self):
        (low, high), *_ = self.chance.choices(
            [(10, 280), (310, 900), (900, 3_600), (3_600, 30_000)], [80, 11, 6, 3]
        )
        return self.chance.uniform(low, high)


def coding(chance):
    """Eight runs of one task each, of 40 to 160 tool calls."""
    instructions = Writer(chance).prose(12_000)
    for _ in range(8):
        writer = Writer(chance)
        turn = writer.turn(600, writer.coding_tools(chance.randint(40, 160)))
        yield Conversation(instructions, [turn], is_closed=True)


def sessions(chance):
    """Three sessions of 30 turns with a person, who is sometimes away for minutes or hours."""
    instructions = Writer(chance).prose(12_000)
    for _ in range(3):
        writer = Writer(chance)
        turns = [
            writer.turn(writer.absence(), writer.coding_tools(chance.randint(0, 16)))
            for _ in range(30)
        ]
        yield Conversation(instructions, turns, is_closed=False)


def support(chance):
    """Twenty-five short chats under one policy. Nobody says when a chat is over."""
    instructions = Writer(chance).prose(14_000)
    for _ in range(25):
        writer = Writer(chance)
        turns = [
            writer.turn(chance.uniform(10, 90), ["lookup"] * chance.randint(0, 1))
            for _ in range(chance.randint(3, 8))
        ]
        yield Conversation(instructions, turns, is_closed=False)


WORKLOADS = {"coding": coding, "sessions": sessions, "support": support}
