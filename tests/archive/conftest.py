import pytest

from support.postgres import Postgres


@pytest.fixture(scope="package")
def postgres():
    # Far from UTC, which the spending table must not notice.
    server = Postgres("timezone=Asia/Kolkata", "fsync=off")
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, monkeypatch, clean_environment):
    """Embedded clients archive to each kind of database in turn."""
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        monkeypatch.setenv("WARMFRONT_DATABASE_URL", url)
    return request.param


@pytest.fixture(autouse=True)
def moved_only_by_the_test(monkeypatch):
    monkeypatch.setattr("warmfront.workers.runtime.maintenance.ARCHIVE_SECONDS", 1000)
