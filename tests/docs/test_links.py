"""The manual's links, and the places in the code that send a reader to it."""

import re

import pytest

from tests.support.deployment import ROOT

README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    text = page.read_text(encoding="utf-8")
    return re.sub(r"^ *```.*?^ *```", "", text, flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, source):
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_every_page_that_the_code_names_exists():
    links = {
        link
        for pattern in ("stream_svm/**/*.py", "benchmarks/**/*.py", "deploy/**/*.y*ml")
        for file in ROOT.glob(pattern)
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8"))
    }
    assert links
    assert [link for link in links if not resolves(link, README)] == []


def test_the_readme_lists_every_page_once():
    listed = re.findall(r"^\| \[[^]]+\]\(docs/([\w-]+\.md)\)", prose(README), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in MANUAL)
