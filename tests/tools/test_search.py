from concurrent.futures import ThreadPoolExecutor

import pytest

from warmfront.shared.definitions.tools import Tool
from warmfront.workers.search.embeddings import DEFAULT_MODEL, MODEL_VARIABLE
from warmfront.workers.search.words import terms
from warmfront.workers.tools.discovery.search import ToolIndex

ZONE = {"properties": {"zone": {"description": "A postal district."}}}
TOOLS = [
    Tool("get_weather", "Temperature and rain for a city.", ZONE),
    Tool("sendEmail", "Deliver a message to an address."),
    Tool("search", "Look through the web."),
    Tool("git__create_issue", "Open a ticket in a repository.", source="git"),
    Tool("jira__create_issue", "Open a ticket on a board.", source="jira"),
    Tool("git__search_code", "Find source text in repositories.", source="git"),
    Tool("train", "查询火车票的价格"),
]


@pytest.fixture
def index(monkeypatch):
    monkeypatch.setenv(MODEL_VARIABLE, "off")
    return ToolIndex(TOOLS)


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("get_weather", ["get_weather"]),
        (" GET weather ", ["get_weather"]),
        ("send-email, get weather,", ["sendEmail", "get_weather"]),
        ("sendEmail get_weather", ["sendEmail", "get_weather"]),
        ("search", ["search"]),
        ("create issue", ["git__create_issue", "jira__create_issue"]),
        ("jira create issue", ["jira__create_issue"]),
        ("get_weather, then a ticket on the board", ["get_weather", "jira__create_issue"]),
        ("searching a repository", ["git__search_code", "search"]),
        ("emails", ["sendEmail"]),
        ("postal", ["get_weather"]),
        ("火车", ["train"]),
        ("zebra", []),
        ("", []),
        ("?!, _", []),
    ],
)
def test_names_come_first_and_then_words(index, query, names):
    assert index.search(query, limit=2) == names


def test_a_query_of_names_returns_nothing_else(index):
    assert index.search("search code") == ["git__search_code"]


def test_what_is_not_allowed_takes_no_place(index):
    def allowed(name):
        return not name.startswith("git")

    assert index.search("ticket repository", 1, allowed) == ["jira__create_issue"]
    assert index.search("git__search_code", 5, allowed) == []


def test_threads_and_order_make_no_difference(index):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ToolIndex(TOOLS[::-1]).search, ["open ticket"] * 32))
    assert answers == [index.search("open ticket")] * 32
    assert ToolIndex([]).search("anything") == []


@pytest.mark.parametrize(
    "forms",
    [
        "create creates created creating",
        "generate generating generated generation",
        "query queries queried querying",
        "run runs running",
        "file files",
        "address addresses",
        "add adds added adding",
    ],
)
def test_forms_of_a_word_meet(forms):
    assert len(set(terms(forms))) == 1


def test_a_model_that_cannot_load_is_reported_once(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv(MODEL_VARIABLE, str(tmp_path))
    assert [ToolIndex(TOOLS).search("rain") for _ in range(2)] == [["get_weather"]] * 2
    assert caplog.text.count("searched by words alone") == 1


def test_the_extra_finds_by_meaning(index, monkeypatch):
    pytest.importorskip("onnxruntime")
    query = "is it sunny or snowing outside"
    assert index.search(query) == []
    monkeypatch.setenv(MODEL_VARIABLE, DEFAULT_MODEL)
    assert ToolIndex(TOOLS).search(query) == ["get_weather"]
    assert ToolIndex(TOOLS).search(query, allowed=lambda name: name != "get_weather") == []
