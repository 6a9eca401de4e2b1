"""The tables as they are today. Each change needs a revision in `migrations/versions`."""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    DateTime,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Numeric,
    Table,
    Text,
    text,
)

from warmfront.shared.records.usage import Usage

REVISION = "1"
VERSION_TABLE = "warmfront_version"

metadata = MetaData()
# Ids sort by their bytes, as they do in Redis.
Id = Text().with_variant(Text(collation="C"), "postgresql")

state = Table(
    "warmfront_state",
    metadata,
    Column("identity", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
)
"""One row. Each writer first counts the version up, so writers take turns."""

subjects = Table(
    "warmfront_subjects",
    metadata,
    Column("subject", Id, primary_key=True),
    Column("marked_in", BigInteger),
    Column("entries", LargeBinary, nullable=False),
    Index(
        "warmfront_subjects_marked_in",
        "marked_in",
        sqlite_where=text("marked_in IS NOT NULL"),
        postgresql_where=text("marked_in IS NOT NULL"),
    ),
    sqlite_with_rowid=False,
)
"""A job or a session, with its rows of `entries`. `marked_in` is the version that wrote one whose
id Redis must remember."""

parts = Table(
    "warmfront_parts",
    metadata,
    Column("subject", Id, primary_key=True),
    Column("name", Id, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
"""A subject's Redis keys, in the groups in which they are read."""

entries = Table(
    "warmfront_entries",
    metadata,
    Column("list", LargeBinary, primary_key=True),
    Column("milliseconds", BigInteger, primary_key=True),
    Column("id", Id, primary_key=True),
    sqlite_with_rowid=False,
)
"""Redis's indexes, continued. `list` is a digest, since a label may be too long to index."""

sizes = Table(
    "warmfront_sizes",
    metadata,
    Column("list", LargeBinary, primary_key=True),
    Column("size", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

blobs = Table(
    "warmfront_blobs",
    metadata,
    Column("ref", Id, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

holds = Table(
    "warmfront_holds",
    metadata,
    Column("subject", Id, primary_key=True),
    Column("ref", Id, primary_key=True),
    Index("warmfront_holds_ref", "ref"),
    sqlite_with_rowid=False,
)


def _counters() -> list[Column[Any]]:
    dollars = Numeric(20, 9, asdecimal=False)
    return [
        Column(name, dollars if name.startswith("usd") else BigInteger(), nullable=False)
        for name in Usage.__struct_fields__
    ]


spending = Table(
    "warmfront_spending",
    metadata,
    Column("page", Id, primary_key=True),
    Column("line", Integer, primary_key=True),
    Column("hour", DateTime(timezone=True), nullable=False),
    Column("tenant", Text),
    Column("agent", Text),
    Column("pipeline", Text),
    Column("model", Text),
    Column("tier", Text),
    Column("kind", Text),
    Column("label_set", Id),
    *_counters(),
    Index("warmfront_spending_hour", "hour"),
)

labels = Table(
    "warmfront_labels",
    metadata,
    Column("label_set", Id, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

daily = Table(
    "warmfront_daily",
    metadata,
    Column("part", Id, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("value", Id, primary_key=True),
    *_counters(),
    sqlite_with_rowid=False,
)
"""`spending` summed by each one of its names, and by label, for every day but the latest."""
