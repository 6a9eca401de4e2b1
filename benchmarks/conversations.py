"""Seeded conversations with the sizes, gaps and back-references of agents at work."""

import random
from dataclasses import dataclass, field

VOCABULARY = """order cache parse value index queue route token limit batch merge state event table
field check build retry trace store query shape layer point range guard model frame chunk group"""
WORDS = VOCABULARY.split()
THINKING = {"type": "thinking", "thinking": "Let me see. " * 20}
FAR_REFERENCES = 0.1
"""The share of references that may reach any earlier result, however old."""


@dataclass
class Writer:
    chance: random.Random
    messages: list[dict] = field(default_factory=list)
    now: float = 0.0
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
        call = {"id": f"call{len(self.messages)}", "name": tool, "input": arguments}
        said = [{"type": "text", "text": f"Next, {needs}."}] if needs else []
        self.add("assistant", [THINKING, *said, {"type": "tool_use", **call}])
        answer = {"type": "tool_result", "tool_use_id": call["id"], "content": result}
        self.add("user", [answer], seconds)

    def add(self, role, content, after_seconds=0):
        self.now += after_seconds
        self.messages.append({"role": role, "content": content, "at": self.now})

    def turn(self, after_seconds, tools):
        self.add("user", self.prose(self.size(200, 4_000)), after_seconds)
        for tool in tools:
            self.step(tool)
        self.add("assistant", [THINKING, {"type": "text", "text": self.prose(600)}])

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
        writer.turn(0, writer.coding_tools(chance.randint(40, 160)))
        yield {"system": instructions, "messages": writer.messages}


def sessions(chance):
    """Three sessions of 30 turns with a person, who is sometimes away for minutes or hours."""
    instructions = Writer(chance).prose(12_000)
    for _ in range(3):
        writer = Writer(chance)
        for _ in range(30):
            writer.turn(writer.absence(), writer.coding_tools(chance.randint(0, 16)))
        yield {"system": instructions, "messages": writer.messages}
