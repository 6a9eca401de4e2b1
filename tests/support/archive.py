"""Moving history by hand, and looking at what each store is left with."""

import sqlalchemy as sa

from support.waiting import wait_until
from warmfront.shared.archive import tables
from warmfront.shared.store.mover import Policy

TOTALS = ("format", "pulse", "ledger:total", "ledger:agent:", "ledger:tenant:", "count:")
TOTALS += ("index:budgets", "private-queues")
BOOKKEEPING = (*TOTALS, "celery:", "archive", "timers:")


def lasting_keys(client):
    """Those that neither expire nor are a deployment's few totals."""
    redis = client.store.db.client
    names = [name.decode() for name in redis.keys("*") if redis.ttl(name) == -1]
    return sorted(name for name in names if not name[3:].startswith(BOOKKEEPING))


def move(client):
    return client.store.mover.move_due(Policy(0))


def move_everything(client):
    def is_done():
        move(client)
        return client.store.lists.live_sizes(["all", "sessions"]) == [0, 0]

    wait_until(is_done)


def history_rows(client):
    """How many each table has, of those that have any."""
    kept = (tables.state, tables.spending, tables.daily, tables.labels)
    with client.store.link.reading() as sql:
        counts = {
            table.name: sql.scalar(sa.select(sa.func.count()).select_from(table))
            for table in tables.metadata.sorted_tables
            if table not in kept
        }
    return {name: count for name, count in counts.items() if count}
