"""Spending adds up to the provider's bill, wherever its lines are kept."""

import csv
import random
import re
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

from support.scripts import agent
from warmfront import InvalidRequest, Pipeline, Step, Usage
from warmfront.orchestrator.cli import main
from warmfront.shared.archive import spending as table
from warmfront.shared.records.spending import Line, SpendingQuery

ODD = "a\"b'=; DROP"
QUESTIONS = [
    ((), {}),
    (["day", "tenant"], {}),
    (["hour", "agent", "pipeline", "model", "tier", "kind"], {"since": "1d"}),
    (["month", "label"], {"tenant": "acme"}),
    (["label:team", f"label:{ODD}"], {"until": timedelta(hours=12)}),
    ("tenant", {"labels": {"team": "red", ODD: "=1+1"}}),
    ((), {"agent": "nobody"}),
]


def dollars(client, by, **filters):
    return {row.group[by]: row.usage.usd for row in client.spending(by, **filters)}


def test_every_answer_is_the_same_from_redis_the_table_or_both(database, client, clock, sim):
    reader = agent(name="reader")
    desk = Pipeline(name="desk", steps=[Step("a", agent=agent(), task="Go.")])
    labels = {"team": "red", ODD: "=1+1", "cli.file": "desk.yaml"}
    first = client.run(reader, "Long. " * 200, tenant="acme", labels=labels).result(30).usage.usd
    clock.now += 2 * 86_400
    second = client.submit(desk, tenant="bolt", labels={"team": "blue"}).result(30).usage.usd
    (job := client.run(reader, "Go.")).result(30)
    job.delete()

    answers = [client.spending(by, **filters) for by, filters in QUESTIONS]
    assert answers[0][0].usage.usd == pytest.approx(sim.usd) and answers[-1] == []
    assert next(iter(dollars(client, "tenant").items())) == ("acme", pytest.approx(first))
    assert set(dollars(client, "tenant", since="1d")) == {"bolt", None}
    assert dollars(client, "pipeline")["desk"] == pytest.approx(second)
    assert set(dollars(client, "label")) == {"team=red", "team=blue", f"{ODD}==1+1", None}
    assert set(dollars(client, "tier")) == {"live"}

    client.store.spending.save(0)
    assert not client.store.db.client.keys("wf:spending*")
    assert [client.spending(by, **filters) for by, filters in QUESTIONS] == answers

    client.run(reader, "Go.").result(30)
    assert client.spending()[0].usage.usd == pytest.approx(sim.usd)

    example = re.search(r"```sql\n(.*?)```", Path("docs/spending.md").read_text(), re.DOTALL)[1]
    with client.store.link.reading() as sql:
        rows = sql.execute(sa.text(re.sub("WHERE.*", "", example))).all()
    assert {(tenant, team): float(usd) for tenant, team, usd in rows}["acme", "red"] == first


def test_a_page_that_is_saved_again_and_again_counts_once(client, sim, monkeypatch):
    monkeypatch.setattr("warmfront.shared.store.spending.LAG_SECONDS", 0)
    for _ in range(3):
        client.run(agent(), "Go.").result(30)
        client.store.spending.save(3600)
        assert client.spending()[0].usage.usd == pytest.approx(sim.usd)
    with client.store.link.reading() as sql:
        assert sql.scalar(sa.text("SELECT sum(calls) FROM warmfront_spending")) == 3


def test_a_cluster_with_no_database_answers_from_redis(cluster, sim):
    cluster.start_inner_worker()
    client = cluster.client()
    client.run(agent(), "Go.", tenant="acme").result(30)
    assert dollars(client, "tenant", since="7d") == {"acme": pytest.approx(sim.usd)}


def test_the_command_writes_a_sheet_with_no_formulas(client, sim, tmp_path, capsys):
    client.run(agent(), "Go.", tenant="=cmd()").result(30)
    for arguments in (["-o", str(tmp_path / "out.csv")], ["--by", "day,tenant"]):
        with pytest.raises(SystemExit, match="0"):
            main(["spending", "--since", "7d", *arguments])
    [row] = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert (row["tenant"], row["pipeline"], row["tier"]) == ("'=cmd()", "", "live")
    assert float(row["usd"]) == pytest.approx(sim.usd)
    assert "=cmd()" in capsys.readouterr().out


def test_a_sheet_has_the_same_header_when_nothing_was_spent(client, capsys):
    client.run(agent(), "Go.").result(30)
    for tenant in ([], ["--tenant", "nobody"]):
        with pytest.raises(SystemExit, match="0"):
            main(["spending", "--by", "day,label:team", "--format", "csv", *tenant])
    header, _, alone = capsys.readouterr().out.splitlines()
    assert alone == header and header.startswith('"day","label:team","calls"')


def test_a_wrong_question_is_refused_with_its_cause(client):
    for by, filters, cause in [
        ("tenants", {}, "Did you mean 'tenant'"),
        ((), {"tennant": "acme"}, "Did you mean 'tenant'"),
        ((), {"tier": "standard"}, "live, batch, flex"),
        ((), {"kind": "pings"}, "Did you mean 'ping'"),
        ((), {"since": "last week"}, "since is a time"),
        ((), {"since": "2027-02", "until": "2027-01"}, "later than"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            client.spending(by, **filters)


def test_sums_by_the_day_agree_with_the_lines(database, open_client):
    chance, store, lines = random.Random(3), open_client().store, []
    for page in range(25):
        hour = 480_000 + (page * 6 if page % 3 else chance.randrange(150))  # Some come late.
        names = [chance.choice(["a", "b", None]) for _ in range(3)]
        labels = chance.choice([{}, {"x": "1"}, {"x": "2", "y": "1"}])
        lines.append(Line(hour, *names, "model", "live", "step", labels, Usage(1, usd=page / 8)))
        with store.link.writing() as write:
            table.replace_page(write.sql, f"{hour}-{page}", lines[-1:])
            table.sum_days(write.sql, [hour])

    for by in [(), ("tenant",), ("label",), ("day", "agent"), ("month", "day"), ("tenant", "kind")]:
        for first in (None, *chance.sample(range(480_000, 480_080), 3), 480_024):
            last = first and first + chance.choice([23, 47, 60])
            query, expected = SpendingQuery(by=by, first_hour=first, last_hour=last), {}
            for line in lines:
                for group in (
                    query.groups_of(line) if not first or first <= line.hour <= last else ()
                ):
                    expected[group] = expected.get(group, Usage()) + line.usage
            found = {tuple(row.group.values()): row.usage for row in store.spending.query(query)}
            assert found == expected, query
    with store.link.reading() as sql:
        assert sql.scalar(sa.text("SELECT count(DISTINCT day) FROM warmfront_daily")) >= 5
