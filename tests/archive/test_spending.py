"""Spending adds up to the provider's bill, wherever its lines are kept."""

import csv
import re
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

from support.scripts import agent
from warmfront import InvalidRequest, Pipeline, Step
from warmfront.orchestrator.cli import main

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


def test_a_wrong_question_is_refused_with_its_cause(client):
    for by, filters, cause in [
        ("tenants", {}, "Did you mean 'tenant'"),
        ((), {"tennant": "acme"}, "Did you mean 'tenant'"),
        ((), {"since": "last week"}, "since is a time"),
        ((), {"since": "2027-02", "until": "2027-01"}, "later than"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            client.spending(by, **filters)
