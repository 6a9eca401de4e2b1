"""Lists and sums check their filters alike."""

import sys

import pytest

from support.scripts import agent
from warmfront import InvalidRequest


@pytest.mark.parametrize("method", ["jobs", "sessions", "spending"])
def test_labels_that_no_job_could_have_are_refused(client, method):
    for labels, cause in [
        ({"team": "\ud800"}, "A label's value must be"),
        ({"user": 7}, "A label's value must be"),
        ({"a\tb": "c"}, "A label's name must be"),
        ("team=red", "labels is a mapping"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            getattr(client, method)(labels=labels)


def test_a_page_may_be_of_any_size_but_never_negative(client):
    client.session(agent(), id="chat").send("Hi").result(30)
    for listed in (client.jobs, client.sessions):
        assert len(listed(limit=10**20)) == 1
        assert listed(limit=sys.maxsize, offset=2) == listed(offset=10**20) == []
        for page in ({"offset": -1}, {"limit": -1}, {"limit": None}):
            with pytest.raises(InvalidRequest, match="whole numbers"):
                listed(**page)
    assert client.approvals(10**20) == []


def test_a_tenant_with_a_bad_name_is_told_so(client):
    with pytest.raises(InvalidRequest, match=r"^'tenant': A name must be 1 to 256 printable"):
        client.run(agent(), "Hi", tenant="acme\n")
