from contextlib import ExitStack

import pytest

from support.browser import browser, open_page  # noqa: F401
from support.services import Services
from warmfront.orchestrator.dashboard.server import running


@pytest.fixture
def dashboard():
    """Serves a client's store, and gives the address."""
    with ExitStack() as servers:
        yield lambda client, **options: servers.enter_context(running(client.store, **options))


@pytest.fixture
def services(tmp_path):
    started = Services(tmp_path)
    yield started
    started.close()
