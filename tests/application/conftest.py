import types

import pytest


@pytest.fixture(params=["embedded", "cluster"])
def serve(request, sim):
    """Gives a client whose workers have these agents."""

    def start(*agents):
        if request.param == "embedded":
            return request.getfixturevalue("client")
        cluster, app = request.getfixturevalue("cluster"), types.ModuleType("app")
        app.agents = list(agents)
        cluster.start_inner_worker(app)
        return cluster.client()

    return start
