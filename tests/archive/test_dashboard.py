"""The dashboard's pages over archived work, and while the database is down."""

from support.archive import move_everything
from support.long_chat import long_chat
from support.scripts import agent
from support.services import fetch
from warmfront.orchestrator.dashboard.server import running


def test_pages_read_the_archive_and_say_when_it_is_down(postgres, open_client, sim):
    client = open_client(database_url=postgres.new_database())
    chat = long_chat(client, sim)
    job, prompt = chat.job_ids()[0], chat.prompt(-1)
    move_everything(client)
    assert chat.prompt(-1) == prompt

    with running(client.store) as url:
        assert job in fetch(f"{url}jobs?agent={agent().name}").text
        assert "messages hidden" in fetch(f"{url}prompt?id={chat.id}").text
        postgres.kill()
        try:
            assert "Older work cannot be shown" in fetch(url).text
            assert fetch(f"{url}jobs?status=running").status == 200
            old = fetch(f"{url}jobs/{job}")
            assert old.status == 503 and "The archive is unavailable" in old.text
        finally:
            postgres.start()
