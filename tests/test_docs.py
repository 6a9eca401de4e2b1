import re
from pathlib import Path

import pytest

from warmfront import CachePolicy, Compaction, ContextPolicy, ToolPolicy
from warmfront.shared.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_module_exists(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"
    for module in re.findall(r"`((?:shared|workers|orchestrator|benchmarks)/[\w/.]*)`", text):
        assert (ROOT / module).exists(), module


@pytest.mark.parametrize(
    ("model", "page"),
    [
        (Settings, "settings"),
        (ContextPolicy, "context"),
        (Compaction, "context"),
        (CachePolicy, "caching"),
        (ToolPolicy, "tools"),
    ],
)
def test_every_setting_is_documented(model, page):
    text = (ROOT / "docs" / f"{page}.md").read_text().lower()
    assert [name for name in model.model_fields if name not in text] == []
