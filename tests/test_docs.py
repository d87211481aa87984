"""The manual's snippets run, its links lead somewhere, and its generated pages are current."""

import re
import runpy
from pathlib import Path

import pytest
from oracle import NO_GPU

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python(?: gpu)?\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(snippets, PAGES)], ids=lambda page: page.name)
def test_the_snippets_of_a_page_pass_their_assertions(page, tmp_path):
    if "```python gpu" in page.read_text() and NO_GPU:
        pytest.skip(NO_GPU)
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(snippets(page)))
    runpy.run_path(str(script), run_name="__main__")


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(
            r"\]\(([^)#:]+)(?:#[^)]*)?\)", re.sub("`.*?`", "", page.read_text())
        ):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize("name", ["functions.py", "reference.py"])
def test_a_generated_page_is_current(name):
    tool = runpy.run_path(str(ROOT / "tools" / name))
    assert tool["PAGE"].read_text() == tool["page"](), f"run tools/{name}"
