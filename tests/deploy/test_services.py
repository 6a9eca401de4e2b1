import socket

import pytest

from support.services import WARMFRONT, refusal_of
from warmfront import InvalidRequest
from warmfront.monitoring.flower import credentials
from warmfront.shared.settings import Settings


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_flower_demands_a_password_off_loopback(host):
    with pytest.raises(InvalidRequest, match="WARMFRONT_FLOWER_AUTH"):
        credentials(Settings.load(), host)
    assert credentials(Settings.load(flower_auth="me:a,b:c"), host) == "me:a,b:c"


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_flower_needs_none_on_loopback(host):
    assert credentials(Settings.load(), host) is None


@pytest.mark.parametrize("auth", ["word", "me:", ":word", "me:wörd"])
def test_a_malformed_flower_password_is_refused_and_not_shown(auth):
    with pytest.raises(InvalidRequest, match=r"must be user:password, in ASCII\.$"):
        credentials(Settings.load(flower_auth=auth), "127.0.0.1")


def test_flower_without_a_cluster_says_what_to_set():
    said = refusal_of(*WARMFRONT, "flower")

    assert "WARMFRONT_REDIS_URL" in said and "Traceback" not in said


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = refusal_of(*WARMFRONT, "simulator", "--port", str(port))

    assert f"Cannot listen on 127.0.0.1:{port}" in said and "Traceback" not in said
