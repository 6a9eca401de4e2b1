"""`export`: a row for each step, each item of a map, or each message of a session."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from warmfront.orchestrator.cli import terminal
from warmfront.orchestrator.cli.lookup import (
    find_job,
    find_session,
    require_step,
    stored_definition,
)
from warmfront.orchestrator.client.client import Client
from warmfront.orchestrator.client.job import Job
from warmfront.orchestrator.graph.templates import follow, root_of
from warmfront.shared.definitions.pipeline import Pipeline
from warmfront.shared.errors import Failure, InvalidRequest
from warmfront.shared.records.documents import decode, described
from warmfront.shared.store import Store

Row = dict[str, Any]
FORMATS = ("json", "jsonl", "csv")
# Spreadsheets in East Asian locales take the full-width signs too.
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def format_of(output: Path | None, form: str | None, *, as_json: bool) -> str:
    if as_json and form not in (None, "json"):
        raise InvalidRequest(f"--json contradicts --format {form}.")
    form = form or (output.suffix.lower().lstrip(".") if output and not as_json else "json")
    if form not in FORMATS:
        raise InvalidRequest(f"Name the file .json, .jsonl or .csv, or give --format: {output}")
    return form


def write_export(
    id: str, output: Path | None, form: str, step: str | None, *, is_session: bool
) -> None:
    if is_session and step:
        raise InvalidRequest("A session has no steps.")
    with Client() as client:
        if is_session:
            rows = [vars(message) for message in find_session(client, id).history()]
        else:
            rows = list(_rows(client.store, find_job(client, id), step))
    write_rows(rows, output, form)


def write_rows(rows: list[Row], output: Path | None, form: str, header: Sequence[str] = ()) -> None:
    """A sheet has the columns of `header` even if it has no rows."""
    if form == "csv":
        text = _as_csv(json.loads(terminal.as_json(rows, None)), header)
    elif form == "jsonl":
        text = "".join(f"{terminal.as_json(row, None)}\n" for row in rows)
    else:
        text = f"{terminal.as_json(rows)}\n"
    if output is None:
        return terminal.say(text, end="")
    # Without the byte-order mark, Excel reads UTF-8 as another encoding.
    output.write_text(text, "utf-8-sig" if form == "csv" else "utf-8", newline="")
    terminal.note(f"Wrote {terminal.counted(len(rows), 'row')} to {output}.")


def _rows(store: Store, job: Job, only: str | None) -> Iterator[Row]:
    spec, outputs = job.info().spec, job.snapshot().outputs
    require_step(only, outputs)
    definition = stored_definition(store, spec)
    steps = definition.all_steps if isinstance(definition, Pipeline) else ()
    sources = {step.name: step.map_source for step in steps}
    known = decode(store.blobs.get(spec.inputs), described) if any(sources.values()) else {}
    known |= {name: output.data for name, output in outputs.items()}
    for name, output in outputs.items():
        if only not in (None, name):
            continue
        if not (source := sources.get(name)) or not output.items:
            yield {
                "step": name,
                **outcome_row(output.status, output.text, output.data, output.failure),
            }
            continue
        listed = follow(known[root_of(source)], source)
        for index, (given, item) in enumerate(zip(listed, output.items, strict=False)):
            outcome = outcome_row(item.status, item.text, item.data, item.failure)
            model = {"model": item.model} if output.cascade else {}
            yield {"step": name, "index": index, "input": given, **outcome, **model}


def outcome_row(status: str, text: str, data: Any, failure: Failure | None) -> Row:
    return {"status": status, "text": text, "data": data, "error": failure and failure.message}


def _as_csv(rows: list[Row], header: Sequence[str]) -> str:
    flat = [_flattened(row) for row in rows]
    columns = list({name: None for row in (header, *flat) for name in row})
    buffer = io.StringIO()
    # All text is quoted, so a spreadsheet that splits on semicolons finds no new cell in it.
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in flat)
    return buffer.getvalue()


def _flattened(row: Row) -> Row:
    flat: Row = {}
    for name, value in row.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{field}": part for field, part in value.items()}
        elif value is not None or name == "error":
            flat[name] = value
    if row.get("data") is not None:
        del flat["text"]
    return flat


def _cell(value: Any) -> str | float:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = terminal.inert(
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
