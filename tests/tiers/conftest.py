import pytest

from support.bulk import name_in


@pytest.fixture(autouse=True)
def clerk(sim):
    sim.script, sim.batches.seconds = name_in, 2400
