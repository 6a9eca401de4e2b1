"""Layer 8: after a compaction, the task is stated again, next to the work in hand."""

from collections.abc import Iterator

from warmfront.shared.log import Edit, Note
from warmfront.workers.context.scene import Scene

RESTATED_CHARS = 1_000


def reinforce_objective(scene: Scene) -> Iterator[Edit]:
    view = scene.view
    if view.user_turns > 1:
        text = "[The first message began this conversation. The user's latest is your task now.]"
    elif len(view.recent.objective) > RESTATED_CHARS:
        text = "[Your objective is unchanged: it is the first message above.]"
    else:
        text = f"[Your objective is unchanged:]\n{view.recent.objective}"
    yield Note(scene.last_note_id, text, "objective")
