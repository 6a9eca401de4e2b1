"""Recorded conversations, as Anthropic's message lists."""

import itertools

from support.scripts import prose


def reading_run(steps, tokens=2500, seconds=(5,), recalls_at=(), label="page", tool="read"):
    """The steps in `recalls_at` use a name that only a much earlier result holds."""
    messages, waits, now = (
        [{"role": "user", "content": "Read all.", "at": 0}],
        itertools.cycle(seconds),
        0,
    )
    for n in range(steps):
        now += next(waits)
        wanted = f"{label}_{n - 50}_row_222" if n in recalls_at else n
        call = {"type": "tool_use", "id": f"c{n}", "name": tool, "input": {"page": wanted}}
        rows = "\n".join(f"{label}_{n}_row_{row} is here" for row in range(tokens // 6))
        result = {
            "type": "tool_result",
            "tool_use_id": f"c{n}",
            "content": rows,
        }
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result], "at": now},
        ]
    return {
        "system": prose(4500),
        "messages": [*messages, {"role": "assistant", "content": "Done."}],
    }
