"""`--output`: the items of a job's maps, written to a file as they finish."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.exporting import outcome_row
from warmfront.orchestrator.cli.lookup import stored_definition
from warmfront.orchestrator.client.items import FinishedItem, ItemReader
from warmfront.shared.definitions.agent import Agent
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import InvalidRequest
from warmfront.shared.records.events import Event
from warmfront.shared.records.jobs import JobSpec
from warmfront.shared.store import Store


def checked_path(path: Path | None, *, detach: bool) -> Path | None:
    """Before anything is paid for. It is absolute, since a resume may change the folder."""
    if path is None:
        return None
    if detach:
        raise InvalidRequest("--output is written while the job is followed, so not with --detach.")
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        raise InvalidRequest(
            f"--output takes a line at a time, so name it .jsonl: {path}. "
            "For CSV or JSON, use `warmfront export` afterwards."
        )
    path.open("a").close()
    return path.absolute()


def maps_of(definition: Agent | Pipeline) -> list[str]:
    steps = definition.all_steps if isinstance(definition, Pipeline) else ()
    return [step.name for step in steps if step.map_source]


@contextmanager
def item_writer(
    store: Store, job: JobSpec, path: Path | None
) -> Iterator[Callable[[Sequence[Event]], None]]:
    """Takes the job's events from the start, so the file is whole whoever follows the job."""
    if path is None:
        yield lambda events: None
        return
    definition = stored_definition(store, job)
    readers = [ItemReader(store, job.id, definition, name) for name in maps_of(definition)]
    with path.open("w", encoding="utf-8", newline="") as file:

        def write(events: Sequence[Event]) -> None:
            for reader in readers:
                file.writelines(map(_line, reader.items_in(events)))
            file.flush()

        yield write


def _line(item: FinishedItem) -> str:
    place = {
        "step": item.step,
        "index": item.index,
        **({"round": item.round} if item.round else {}),
    }
    row = place | outcome_row(item.status, item.text, item.data, item.failure)
    return f"{terminal.as_json(row, None)}\n"
