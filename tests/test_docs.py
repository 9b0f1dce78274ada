"""Every link in the manual, and every page that the source names, exists."""

import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The relative links of the page, each as a file and an anchor, which can be empty."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def exists(file, anchor):
    return file.exists() and (not anchor or anchor in anchors(file))


def source_files():
    for folder, children, names in os.walk(ROOT):
        if Path(folder) == ROOT:
            children[:] = [name for name in children if name not in ("build", "out", "shared")]
        children[:] = [name for name in children if name != "__pycache__" and name[0] != "."]
        yield from (Path(folder, name) for name in names if Path(folder, name).is_file())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    assert [link for link in links(page) if not exists(*link)] == []


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {file for file, _ in links(readme)} == {readme}


def test_pages_that_the_source_names_exist():
    page = re.compile(r"(?<![\w/])(docs/[\w/-]+\.md)(?:#([\w-]+))?")
    named = [
        (file.relative_to(ROOT), path, anchor)
        for file in source_files()
        for path, anchor in page.findall(file.read_text(errors="replace"))
    ]
    assert named
    assert [one for one in named if not exists(ROOT / one[1], one[2])] == []
