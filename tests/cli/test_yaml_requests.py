"""Settings, server tools and fallbacks in YAML, and citations on the command line."""

import pytest

from warmfront import CodeExecution, ModelSettings, WebFetch, WebSearch, load
from warmfront.simulator import Citation, Reply, ServerCall

HEAD = "name: scout\nmodel: claude-sonnet-5-6\n"


def test_they_load_as_in_python_and_a_run_lists_its_sources(cli, sim, write):
    path = write(
        "scout.yaml",
        """
        name: scout
        model: claude-sonnet-5-6
        fallback: claude-haiku-5-5
        server_tools:
          - web_search: {max_uses: 2, allowed_domains: [tides.example]}
          - {name: web_fetch, max_content_tokens: 5_000}
          - code_execution
        settings:
          stop_sequences: [END, 007]
          extra_headers: {x-team: 7}
          extra_body: {metadata: {user_id: "7", rank: 1}}
        """,
    )
    scout = load(path)
    assert scout.fallback == ("claude-haiku-5-5",)
    assert scout.server_tools == (
        WebSearch(max_uses=2, allowed_domains=["tides.example"]),
        WebFetch(max_content_tokens=5_000),
        CodeExecution(),
    )
    assert scout.settings == ModelSettings(
        stop_sequences=["END", "007"],
        extra_headers={"x-team": "7"},
        extra_body={"metadata": {"user_id": "7", "rank": 1}},
    )
    url = "https://tides.example/"
    search = ServerCall("web_search", "tides", url=url)
    sim.queue(Reply("At noon.", server_calls=[search], citations=[Citation("noon", url, "Tides")]))
    ran = cli("run", path, "When?")
    assert (ran.out, f"[1] Tides {url}" in ran.err) == ("At noon.\n", True)
    assert cli("show", "last", "--json").json["citations"][0]["url"] == url


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("server_tools: [web_serach]", "Did you mean 'web_search'"),
        ("server_tools: [{web_search: {max_use: 1}}]", "Did you mean 'max_uses'"),
        ("settings: {temperature: 0.2}", "does not take temperature"),
        ("fallback: [gemini-3.8-flahs]", "Unknown model"),
        ("settings: {extra_headers: {x-api-key: abc}}", "looks like a secret"),
    ],
)
def test_a_mistake_has_its_line(cli, write, line, said):
    ran = cli("validate", write("scout.yaml", f"{HEAD}{line}\n"))
    assert ran.code == 2
    assert "scout.yaml:3" in ran.err
    assert said in ran.err
