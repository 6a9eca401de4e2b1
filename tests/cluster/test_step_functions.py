"""A cluster's worker finds functions by name, and only those that its app offers."""

import shutil
from functools import partial
from types import ModuleType

import pytest

from support.pipelines import WAIT, failure_of, pipeline
from warmfront import Step


def scaled(item: int, factor: int = 2):
    return item * factor


def is_wanted(n):
    return bool(n)


def unlisted():
    return 1


WITH_LAMBDAS = pipeline(Step("a", function=lambda: 1), Step("b", function=lambda: 2))


@pytest.fixture
def client(cluster):
    app = ModuleType(__name__)
    tripled = Step("tripled", function=partial(scaled, factor=3), map_over="n")
    vars(app).update(
        scaled=scaled, is_wanted=is_wanted, tripled=tripled, desk=WITH_LAMBDAS, which=shutil.which
    )
    cluster.start_inner_worker(app)
    return cluster.client()


def test_functions_and_conditions_are_found_by_name_and_binding(client):
    desk = pipeline(
        Step("doubled", function=scaled, map_over="n", when=is_wanted),
        Step("other-name", function=partial(scaled, factor=3), map_over="n"),
        *WITH_LAMBDAS.steps,
    )
    outputs = client.submit(desk, {"n": [1, 2]}).result(WAIT).outputs
    assert [output.data for output in outputs.values()] == [[2, 4], [3, 6], 1, 2]


def test_what_the_worker_does_not_offer_is_refused_by_name(client):
    desk = pipeline(
        Step("unlisted", function=unlisted),
        Step("imported", function=shutil.which),
        Step("bound", function=partial(scaled, factor=5), map_over="n"),
        Step("lambda", function=lambda: 3),
        Step("condition", function=scaled, map_over="n", when=unlisted),
        on_failure="continue",
    )
    outputs = failure_of(client.submit(desk, {"n": [1], "cmd": "ls"})).result.outputs
    said = {name: output.failure.message for name, output in outputs.items()}

    assert "neither defines the function 'unlisted' of step 'unlisted'" in said["unlisted"]
    assert "neither defines the function 'which'" in said["imported"]
    assert "bound to other values" in said["bound"]
    assert "'<lambda>' of step 'lambda'" in said["lambda"]
    assert "'unlisted' of step 'condition'" in said["condition"]
