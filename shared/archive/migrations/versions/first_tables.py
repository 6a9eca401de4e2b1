"""History and spending."""

import uuid
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
COUNTS = "calls uncached cache_read cache_write_5m cache_write_1h output cold_write searches"
DOLLARS = (
    "usd usd_without_cache usd_estimated usd_fees usd_saved_editing usd_saved_caching "
    "usd_saved_deferral usd_saved_tier usd_saved_model usd_not_sent"
)


def _key(name: str, kind: Any = Id) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True)


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _table(name: str, *columns: sa.Column[Any], narrow: bool = False) -> sa.Table:
    return op.create_table(f"warmfront_{name}", *columns, sqlite_with_rowid=not narrow)


def _index(table: str, column: str, **options: Any) -> None:
    op.create_index(f"warmfront_{table}_{column}", f"warmfront_{table}", [column], **options)


def _counters() -> list[sa.Column[Any]]:
    counts = [_required(name, sa.BigInteger) for name in COUNTS.split()]
    return counts + [_required(name, sa.Numeric(20, 9)) for name in DOLLARS.split()]


def upgrade() -> None:
    number, data = sa.BigInteger, sa.LargeBinary
    state = _table("state", _key("identity", sa.Text), _required("version", number))
    op.bulk_insert(state, [{"identity": uuid.uuid4().hex, "version": 0}])

    marked_in, is_marked = sa.Column("marked_in", number), sa.text("marked_in IS NOT NULL")
    _table("subjects", _key("subject"), marked_in, _required("entries", data), narrow=True)
    _index("subjects", "marked_in", sqlite_where=is_marked, postgresql_where=is_marked)
    _table(
        "parts",
        _key("subject"),
        _key("name"),
        _required("version", number),
        _required("data", data),
    )
    _table("entries", _key("list", data), _key("milliseconds", number), _key("id"), narrow=True)
    _table("sizes", _key("list", data), _required("size", number), narrow=True)
    _table("blobs", _key("ref"), _required("data", data))
    _table("holds", _key("subject"), _key("ref"), narrow=True)
    _index("holds", "ref")

    names = ("tenant", "agent", "pipeline", "model", "tier", "kind")
    _table(
        "spending",
        _key("page"),
        _key("line", sa.Integer),
        _required("hour", sa.DateTime(timezone=True)),
        *(sa.Column(name, sa.Text) for name in names),
        sa.Column("label_set", Id),
        *_counters(),
    )
    _index("spending", "hour")
    _table("daily", _key("part"), _key("day", sa.Integer), _key("value"), *_counters(), narrow=True)
    _table("labels", _key("label_set"), _key("name", sa.Text), _required("value", sa.Text))
