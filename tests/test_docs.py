"""The manual's snippets run, its links lead somewhere, and its list of functions is current."""

import re
import runpy
from pathlib import Path

import pytest
from oracle import NO_CARD

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python(?: gpu)?\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(snippets, PAGES)], ids=lambda page: page.name)
def test_the_snippets_of_a_page_pass_their_assertions(page):
    if "```python gpu" in page.read_text() and NO_CARD:
        pytest.skip(NO_CARD)
    exec(compile("\n".join(snippets(page)), page.name, "exec"), {"__name__": "__main__"})


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_list_of_functions_is_that_of_the_tables():
    tool = runpy.run_path(str(ROOT / "tools" / "functions.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/functions.py"
