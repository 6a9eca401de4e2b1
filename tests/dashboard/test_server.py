"""Who gets in, how the command starts and stops, and what a wrong address is told."""

import http.client
import re
import signal
from urllib.parse import urlsplit

import pytest

from support.services import WARMFRONT, fetch, is_running
from support.waiting import wait_until
from warmfront import InvalidRequest


def ask(url, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    connection.request(method, "/", headers=headers)
    with connection.getresponse() as response:
        connection.close()
        return response


def test_the_command_waits_for_redis_demands_its_token_and_logs_no_secret(cluster, services):
    def logged(pattern):
        return wait_until(
            lambda: is_running(process) and re.search(pattern, process.log.read_text()), 60
        )[0]

    cluster.kill_redis()
    token = "s3cret:tökén"
    command = [*WARMFRONT, "dashboard", "--port", "0"]
    process = services.start(command, {**cluster.environment, "WARMFRONT_DASHBOARD_TOKEN": token})
    assert logged(r"for up to \d+ s") == "for up to 60 s"
    cluster.start_redis()
    url = logged(r"http://\S+")

    assert fetch(url + "healthz").status == 200
    for path in ("", "jobs", "message?id=a&ref=1", "static/live.js", "healthz/../jobs"):
        assert fetch(url + path).status == 401
    assert fetch(url + "?token=s3cret").status == 401
    assert fetch(url, basic="me:s3cret").status == 401
    assert ask(url, Authorization="Basic \xe9?").status == 401
    assert ask(url).headers["WWW-Authenticate"].startswith("Basic")
    assert fetch(url, basic=f"me:{token}").status == 200
    assert ask(url, Authorization=f"Bearer {token}".encode(), Host="proxy.example").status == 200

    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
    assert "s3cret" not in process.log.read_text()


def test_without_a_token_it_answers_only_on_and_as_loopback(client, dashboard):
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(InvalidRequest, match="WARMFRONT_DASHBOARD_TOKEN"):
            dashboard(client, host=host, token=" ")

    url = dashboard(client)
    for host in ("localhost", "LOCALHOST:1", "127.0.0.1:8484", "[::1]:8484", "[::1]"):
        assert ask(url, Host=host).status == 200
    for host in ("rebound.example", "127.0.0.1.rebound.example:80", "localhost.example", ""):
        assert ask(url, Host=host).status == 403
    assert ask(url).headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert ask(url, "POST").status == 405
    with pytest.raises(InvalidRequest, match="cannot listen"):
        dashboard(client, port=urlsplit(url).port)


def test_a_wrong_address_is_explained(client, dashboard):
    url = dashboard(client)
    for path, status, words in [
        ("jobs/nope", 404, "There is no job"),
        ("jobs/nope/steps/0", 404, "There is no job"),
        ("session?id=nope", 404, "There is no session"),
        ("session?id=%ff%00", 404, "There is no session"),
        ("message?id=nope&ref=3", 404, "has no message 3"),
        ("output?run=nope", 404, "has no output"),
        ("nowhere", 404, "no such page"),
        ("static/../app.py", 404, "no such page"),
        ("jobs?status=asleep", 400, "must be one of"),
        ("jobs?before=soon", 400, "whole number"),
        ("?period=1y", 400, "must be one of"),
        ("?budgets=-1", 400, "whole number"),
        ("jobs", 200, "No jobs yet"),
        ("sessions", 200, "No conversations yet"),
    ]:
        response = fetch(url + path)
        assert (path, response.status) == (path, status)
        assert words in response.text
