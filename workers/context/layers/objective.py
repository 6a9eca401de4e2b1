"""After a compaction, the task is stated again, next to the work in hand."""

from collections.abc import Iterator

from warmfront.shared.records.session_log import Edit, Note
from warmfront.shared.text import tagged
from warmfront.workers.context.scene import Scene

RESTATED_CHARS = 1_000
RESUMES = "Your earlier steps on it are in the notes above, and your latest ones follow."


def reinforce_objective(scene: Scene) -> Iterator[Edit]:
    view, entries = scene.view, scene.entries
    opening = next((n for n, entry in enumerate(entries) if entry.kind == "reply"), 0)
    asked = entries[opening - 1]
    if asked.kind == "user":
        # Each reply counts one more call than the message or result before it.
        if opening and entries[opening].turn > asked.turn + 1:
            yield Note(asked.id, f"[You began work on the message above. {RESUMES}]", "objective")
    elif len(view.recent.objective) > RESTATED_CHARS:
        yield Note(asked.id, f"[The first message is your task. {RESUMES}]", "objective")
    else:
        task = tagged("earlier_message", view.recent.objective)
        yield Note(asked.id, f"[This is your task. {RESUMES}]\n{task}", "objective")
