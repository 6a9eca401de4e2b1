"""A crash at any point loses nothing and doubles nothing, and live work needs no database."""

import contextlib
import itertools
import shutil
import threading

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from support.archive import history_rows, lasting_keys, move, move_everything
from support.cluster import Cluster
from support.programs import require
from support.scripts import agent
from support.services import output_of
from warmfront import ArchiveUnavailable, Budget, InvalidRequest, NotFound, Pipeline, Step
from warmfront.orchestrator.cli import main
from warmfront.shared.archive import tables
from warmfront.shared.records.usage import Usage
from warmfront.shared.store.budgets import Reservation
from warmfront.shared.store.ledger import Payer
from warmfront.shared.store.mover import Mover

MAP = Pipeline(name="map", steps=[Step("each", agent=agent(), task="{{item}}", map_over="items")])


class Crash(BaseException):
    pass


@contextlib.contextmanager
def crashing_at(client, point, monkeypatch):
    """The caller dies just before, or just after, one of its operations on Redis."""
    db, points, crashed = client.store.db, itertools.count(), []
    run, caller = db.run_holding_tickets, threading.current_thread()

    def fragile(*ops):
        if threading.current_thread() is not caller:
            return run(*ops)
        if next(points) == point:
            raise Crash
        answer = run(*ops)
        if next(points) == point:
            raise Crash
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(db, "run_holding_tickets", fragile)
        try:
            yield crashed
        except Crash:
            crashed.append(point)


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main(words)
    return ended.value.code


def test_a_crash_at_each_point_of_a_move_a_restore_and_a_deletion(client, monkeypatch):
    monkeypatch.setattr("warmfront.shared.store.subjects.WHOLE_BYTES", 0)
    monkeypatch.setattr("warmfront.shared.store.history.PARTS_AT_ONCE", 3)
    job, chat = client.submit(MAP, {"items": ["a", "b"]}), client.session(agent())
    job.result(30), chat.send("Hello.").result(30), chat.idle()
    store, redis = client.store, client.store.db.client
    subjects = [f"session:{chat.id}", *(f"job:{record.id}" for record in client.jobs())]

    def state():
        read = (job.snapshot(), job.transcript("each", 1), list(job.events()), chat.history())
        return *read, client.jobs(), store.lists.sizes(["all", "sessions"]), client.spending()

    def restore():
        for subject in subjects:
            store.history.restore(subject)
            redis.hset(f"wf:{subject}", "restored", 0)

    whole = state()
    for point in itertools.count():
        with crashing_at(client, point, monkeypatch) as crashed:
            move(client), restore()
        assert state() == whole, point
        for name in redis.keys("wf:restoring:*"):
            redis.delete(name)  # As time would.
        for subject in subjects:
            if redis.exists(f"wf:{subject}"):
                redis.hset(f"wf:{subject}", "restored", 0)
        move_everything(client)
        assert lasting_keys(client) == [], point
        restore()
        if not crashed:
            break
    assert point > 40

    move_everything(client)
    for point in itertools.count():
        with crashing_at(client, point, monkeypatch) as crashed, contextlib.suppress(NotFound):
            job.delete(), chat.delete()
        if not crashed:
            break
    chat.delete(), move(client)
    assert (client.jobs(), history_rows(client), lasting_keys(client)) == ([], {}, [])


@pytest.mark.parametrize("meanwhile", ["resume", "delete", "message"])
def test_what_changes_while_it_is_being_written_is_not_lost(client, monkeypatch, meanwhile):
    chat = client.session(agent(budget=Budget(tokens_per_run=1)))
    job = chat.send("Hello.")
    assert job.wait(30) == "failed"
    copy, acts = (
        Mover._copy,
        {
            "resume": lambda: job.resume(budget=Budget(tokens_per_run=10**6)).result(30),
            "delete": lambda: client.store.jobs.delete_from_redis(job.id),
            "message": lambda: chat.send("More.").wait(30),
        },
    )

    def copy_and_change(self, subject, *rest):
        copy(self, subject, *rest)
        if subject.startswith("session:" if meanwhile == "message" else "job:") and acts:
            acts[meanwhile](), acts.clear()

    monkeypatch.setattr(Mover, "_copy", copy_and_change)
    expected = {"resume": ["succeeded"], "delete": [], "message": ["failed"] * 2}[meanwhile]
    for moving in (move, move_everything):
        moving(client)
        assert [record.status for record in client.jobs()] == expected
        assert len(chat.job_ids()) == client.store.jobs.count() == len(expected)


def test_a_call_in_flight_holds_its_job_and_a_late_charge_still_reaches_it(client):
    job = client.run(agent(), "Go.")
    paid, budgets, run = job.result(30).usage.usd, client.store.budgets, f"{job.id}.0.0"
    payer, scopes = Payer(job.id, "agent", run, run, "agent"), job.info().spec.scopes
    call = Reservation(payer, scopes, "model", "ping", 10, 0.5, client.store.new_token())
    assert budgets.reserve(call, None) is None
    assert move(client) == 0

    client.store.db.client.zadd("wf:reservation-expiry", {call.id: 1})
    client.store.db.client.delete(*client.store.db.client.keys("wf:busy:*"), "wf:pulse")
    client.store.workers.sweep("any")
    move_everything(client)
    client.store.commit(budgets.settle(call, 5, Usage(calls=1, usd=0.25)))
    move(client)

    assert job.info().usage.usd == pytest.approx(paid + 0.25) == client.spending()[0].usage.usd


def test_live_work_goes_on_while_the_database_is_down(postgres, open_client, sim, capsys):
    url = postgres.new_database()
    client = open_client(database_url=url)
    old, old_chat = client.run(agent(), "Old."), client.session(agent(), "old")
    old.result(30), old_chat.send("Old.").result(30)
    move_everything(client)
    (doomed := client.session(agent(), "doomed")).send("Old.").result(30)
    client.store.mover._move([f"job:{doomed.job_ids()[0]}"], 0)

    postgres.kill()
    try:
        fresh = open_client(database_url=url)
        new = fresh.run(agent(), "New.", idempotency_key="new")
        new.result(30), fresh.session(agent(), "new").send("New.").result(30)
        assert [record.id for record in fresh.jobs(limit=2)][1:] == [new.id]
        assert fresh.jobs(status="running") == fresh.approvals() == []
        fresh.run(agent(), "Mistake.").delete()
        reads = (old.info, old_chat.history, lambda: old_chat.send("Hi."), fresh.jobs)
        for reading in (*reads, fresh.spending, lambda: move(fresh)):
            with pytest.raises(ArchiveUnavailable, match=r"archive at .*:\*\*\*@.* is unavailable"):
                reading()
        with pytest.raises(ArchiveUnavailable, match="deletion is recorded"):
            doomed.delete()
    finally:
        postgres.start()

    move_everything(client)
    assert len(client.jobs()) == 4 and not doomed.exists()
    assert history_rows(client)["warmfront_subjects"] == 6
    assert client.spending()[0].usage.usd == pytest.approx(sim.usd)


def test_a_frozen_database_gives_an_error_and_no_hang(postgres, open_client, monkeypatch):
    monkeypatch.setattr("warmfront.shared.archive.database.CONNECT_SECONDS", 0.2)
    client = open_client(database_url=f"{postgres.new_database()}?connect_timeout=2")
    client.store.link.catch_up()
    postgres.signal("STOP")
    try:
        with pytest.raises(ArchiveUnavailable, match="timeout"):
            client.spending()
    finally:
        postgres.signal("CONT")


def test_a_cluster_is_backed_up_and_restored_as_the_manual_says(postgres, cluster, sim, tmp_path):
    url, restored_url = postgres.new_database(), postgres.new_database()
    cluster.start_inner_worker(database_url=url)
    client = cluster.client(database_url=url)

    def say(client, session):
        client.session(agent(), session).send("Hello.").result(30)

    say(client, "archived"), move_everything(client), say(client, "live")
    spent = sim.usd
    (folder := tmp_path / "restored").mkdir()
    cluster.redis.config_set("repl-diskless-sync-delay", 0)
    output_of(
        require("redis-cli"),
        "-u",
        cluster.url.replace("//:", "//default:"),
        "--rdb",
        folder / "appendonly.aof",
    )
    say(client, "between"), move_everything(client)
    dump = tmp_path / "archive.dump"
    output_of(postgres.programs / "pg_dump", "--format=custom", "--file", dump, url)

    output_of(postgres.programs / "pg_restore", "--no-owner", "--dbname", restored_url, dump)
    with contextlib.closing(Cluster(folder, sim.env())) as restored:
        restored.start_inner_worker(database_url=restored_url, archive_after_seconds=0)
        client = restored.client(database_url=restored_url)
        client.run_due()
        assert len(client.jobs()) == client.store.jobs.count() == 3
        assert spent - 1e-9 <= client.spending()[0].usage.usd <= sim.usd
        for session in ("archived", "live", "between"):
            say(client, session)
            assert len(client.session(id=session).history()) == 4


def test_a_home_is_copied_and_survives_the_loss_of_either_store(open_client, tmp_path, capsys):
    with open_client() as client:
        client.session(agent(), "chat").send("One.").result(30)
        move_everything(client)
    home = client.settings.home
    shutil.copytree(home, tmp_path / "copy")

    shutil.rmtree(tmp_path / "copy" / "redis")
    with open_client(home=tmp_path / "copy") as client:
        assert len(client.jobs()) == 1
        (chat := client.session(agent(), "chat")).send("Two.").result(30)
        assert len(chat.history()) == 4

    (home / "archive.sqlite3").unlink()
    with pytest.raises(ArchiveUnavailable, match="another database"):
        open_client().jobs()
    assert command("doctor") == 1 and "--relink" in capsys.readouterr().out
    assert command("archive", "--relink") == 0 == command("doctor")
    (chat := open_client().session(agent(), "chat")).send("Anew.").result(30)
    assert len(chat.history()) == 2


def test_a_database_that_went_back_in_time_is_reported(open_client, tmp_path, capsys):
    for copy_from, copy_to in [("home/archive.sqlite3", "old"), ("old", "home/archive.sqlite3")]:
        with open_client() as client:
            client.run(agent(), "Go.").result(30)
            move_everything(client)
        shutil.copy(tmp_path / copy_from, tmp_path / copy_to)
    assert command("archive") == 0 and command("doctor", "--json") == 1
    assert "went back in time" in capsys.readouterr().out


def test_doctor_says_how_long_a_cluster_with_no_database_will_last(cluster, monkeypatch, capsys):
    cluster.start_inner_worker()
    cluster.redis.config_set("maxmemory", "100mb")
    cluster.client().run(agent(), "Go.").result(30)
    monkeypatch.setenv("WARMFRONT_REDIS_URL", cluster.url)
    assert command("doctor", "--json") == 0
    assert "its memory will last about" in capsys.readouterr().out
    assert command("archive") == 2


def test_the_revisions_make_todays_tables_and_a_newer_one_is_refused(database, open_client):
    with open_client().store.link.writing() as write:
        options = {"version_table": tables.VERSION_TABLE}
        context = MigrationContext.configure(write.sql, opts=options)
        assert compare_metadata(context, tables.metadata) == []
        write.sql.execute(sa.text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '999'"))
    with pytest.raises(ArchiveUnavailable, match=r"revision 999 .* Upgrade Warmfront"):
        open_client().spending()


@pytest.mark.parametrize(
    "url", ["mysql://a:hunter2@b/c", "postgresql://a:hunter2@x/y@b/c", "sqlite://"]
)
def test_a_wrong_url_is_refused_without_showing_it(open_client, url):
    with pytest.raises(InvalidRequest, match="WARMFRONT_DATABASE_URL") as refusal:
        open_client(database_url=url)
    assert "hunter2" not in str(refusal.value)
