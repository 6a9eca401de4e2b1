"""Measures tool discovery (recall and speed) and the definition tokens that presentation saves.

    python benchmarks/tool_search.py [CATALOGUE.json ...]

A catalogue is {"tools": [{"name", "description", "input_schema", "server"?}], "queries"?:
[{"query", "tools", "steps"?}]}. Without one, 500 generated tools are used.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

from warmfront.shared.definitions.policies import Tier, ToolPolicy
from warmfront.shared.definitions.tools import Tool
from warmfront.shared.text import estimate_tokens
from warmfront.workers.search.embeddings import Meanings
from warmfront.workers.tools.discovery.presentation import present
from warmfront.workers.tools.discovery.search import ToolIndex
from warmfront.workers.tools.mcp.convert import current_schema, tool_name

Json = dict[str, Any]
Search = Callable[[str], list[str]]
LIMIT = 5


def generated() -> Json:
    """Good for speed. Its queries are too regular for their recall to mean much."""
    chance = random.Random(0)
    verbs = ["create", "list", "update", "delete", "export"]
    areas = re.findall(r"\w+", "billing support sales legal travel payroll fleet media lab retail")
    things = re.findall(r"\w+", "invoice ticket report contact order note event file alert policy")
    tools, queries = [], []
    for verb, area, thing in product(verbs, areas, things):
        name = f"{verb}_{area}_{thing}"
        details = " ".join(f"It may refer to one {other}." for other in chance.sample(things, 8))
        fields = {
            f"{other}_id": {"type": "string", "description": f"The id of a related {other}."}
            for other in chance.sample(things, 4)
        }
        tools.append(
            {
                "name": name,
                "description": f"{verb.title()} a {thing} of the {area} team. {details}",
                "input_schema": {"type": "object", "properties": fields},
            }
        )
        queries.append({"query": f"Please {verb} my {area} {thing}s", "tools": [name]})
    return {"tools": tools, "queries": chance.sample(queries, 100)}


def tool_from(entry: Json) -> Tool:
    name, schema = entry["name"], entry["input_schema"]
    if server := entry.get("server"):
        name, schema = tool_name(server, name), current_schema(schema)
    return Tool(name, entry["description"] or "", schema, source=server)


def plain_bm25(entries: list[Json]) -> Search:
    """Okapi BM25 (k1 1.2, b 0.75) over the lower-case words of the name and description."""

    def split(text: str) -> list[str]:
        return re.findall(r"[^\W_]+", text.lower())

    documents = [Counter(split(f"{e['name']} {e['description'] or ''}")) for e in entries]
    average = mean(document.total() for document in documents)
    norms = [1.2 * (0.25 + 0.75 * document.total() / average) for document in documents]
    spread = Counter(word for document in documents for word in document)

    def search(query: str) -> list[str]:
        scores: defaultdict[int, float] = defaultdict(float)
        for word in split(query):
            rarity = math.log(1 + (len(entries) - spread[word] + 0.5) / (spread[word] + 0.5))
            for at, document in enumerate(documents):
                if word in document:
                    scores[at] += rarity * document[word] / (document[word] + norms[at])
        return [entries[at]["name"] for at in sorted(scores, key=lambda at: -scores[at])[:LIMIT]]

    return search


def recalls(search: Search, queries: list[Json], *, by_step: bool) -> list[float]:
    """For each task, the share of its tools that one search finds, or one search per step."""
    shares = []
    for task in queries:
        texts = task["steps"].splitlines() if by_step and "steps" in task else [task["query"]]
        found = {name for text in texts if text.strip() for name in search(text)}
        shares.append(len(found & set(task["tools"])) / len(set(task["tools"])))
    return shares


def report_search(entries: list[Json], tools: list[Tool], queries: list[Json]) -> None:
    labels = {tool.name: entry["name"] for tool, entry in zip(tools, entries, strict=True)}

    def labelled(index: ToolIndex) -> Search:
        return lambda query: [labels[name] for name in index.search(query, LIMIT)]

    searches = {
        "plain BM25": plain_bm25(entries),
        "default": labelled(ToolIndex(tools, semantic=False)),
    }
    if Meanings(["probe"]).similarities("probe"):
        searches["semantic extra"] = labelled(ToolIndex(tools))
    baseline = recalls(searches["plain BM25"], queries, by_step=False)
    print(f"  recall at {LIMIT} on {len(queries)} tasks; gain over plain BM25 ± standard error")
    for label, search in searches.items():
        first, *rest = (milliseconds(search, task["query"]) for task in [queries[0], *queries])
        by_task = recalls(search, queries, by_step=False)
        gains = [ours - theirs for ours, theirs in zip(by_task, baseline, strict=True)]
        print(
            f"  {label:15} task {mean(by_task):.3f}"
            f" ({mean(gains):+.3f} ± {stdev(gains) / math.sqrt(len(gains)):.3f})"
            f"  steps {mean(recalls(search, queries, by_step=True)):.3f}"
            f"  ms: median {median(rest):.2f}, worst {max(rest):.2f}, first {first:.0f}"
        )


def milliseconds(search: Search, query: str) -> float:
    start = time.perf_counter()
    search(query)
    return (time.perf_counter() - start) * 1000


def report_tokens(tools: list[Tool]) -> None:
    def tokens(policy: ToolPolicy, tier: Tier = "large", favourites: int = 0) -> int:
        used = {tool.name for tool in random.Random(0).sample(tools, min(favourites, len(tools)))}
        shown = present(tools, policy, tier=tier, channel=None, trust="admin", favourites=used)
        return estimate_tokens(shown.index) + sum(t.tokens for t in shown.tools if not t.deferred)

    written = tokens(ToolPolicy(defer_above_tokens=None, lean=False))
    lean = ToolPolicy(defer_above_tokens=None, lean=True)
    for label, size in {
        "as written": written,
        "lean alone": tokens(lean),
        "lean, schemas pruned (small tier)": tokens(lean, "small"),
        "lean and deferred, with the index": tokens(ToolPolicy(lean=True)),
        "the same with 10 random favourites": tokens(ToolPolicy(lean=True), favourites=10),
    }.items():
        print(f"  {label:35} {size:7,} tokens, {1 - size / written:6.1%} saved")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogues", nargs="*", type=Path)
    catalogues = {p.name: json.loads(p.read_bytes()) for p in parser.parse_args().catalogues}
    for label, catalogue in (catalogues or {"generated": generated()}).items():
        entries = catalogue["tools"]
        tools = [tool_from(entry) for entry in entries]
        print(f"{label}: {len(tools)} tools")
        report_tokens(tools)
        if queries := [task for task in catalogue.get("queries", []) if task["tools"]]:
            report_search(entries, tools, queries)


if __name__ == "__main__":
    main()
