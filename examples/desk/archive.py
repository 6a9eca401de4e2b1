"""The desk's tool and typed results. The archive is made up: put your own search here."""

from typing import Literal

from pydantic import BaseModel, Field

from warmfront import tool

NOTES = {
    "fleet": "The client runs 40 diesel vans. The median route is 95 km and the longest is 210 km.",
    "range": "In the winter trial, electric vans had a range of 180 km with a full load.",
    "cost": "An electric van costs $11,000 more to buy, and $3,400 a year less to run.",
    "depot": "The depot's grid connection can charge 24 vans overnight. An upgrade takes a year.",
    "rules": "The city centre closes to diesel vans in two years. A third of the routes enter it.",
    "demand": "Two of the five largest customers ask for emission figures in their next tenders.",
}


@tool(read_only=True, idempotent=True)
def search_archive(words: str) -> str:
    """Find the notes that contain any of these words."""
    wanted = words.lower().split()
    notes = [f"[{name}] {text}" for name, text in NOTES.items()]
    found = [note for note in notes if any(word in note.lower() for word in wanted)]
    return "\n".join(found) or f"Nothing found. The notes are about: {', '.join(NOTES)}."


class Plan(BaseModel):
    questions: list[str] = Field(min_length=1, max_length=5)


class Verdict(BaseModel):
    decision: Literal["go ahead", "go ahead in part", "wait"]
    reason: str
