"""What the manual points to exists."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, prose

SOURCE_ROOTS = (ROOT, ROOT / "broker/tinybroker", ROOT / "protocol/tinybroker_protocol")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@every_page
def test_every_relative_link_resolves(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file.read_text()))
    ]
    assert not broken


@every_page
def test_every_source_file_that_is_named_exists(page):
    named = re.findall(r"`([\w/]+/[\w.]+\.(?:py|txt|xml|yaml))`", prose(page))
    assert not [path for path in named if not any((root / path).exists() for root in SOURCE_ROOTS)]


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {file for file, _ in links(readme)}
