import pytest

from support.services import Services


@pytest.fixture
def services(tmp_path):
    folder = tmp_path / "services"
    folder.mkdir()
    started = Services(folder)
    yield started
    started.close()
