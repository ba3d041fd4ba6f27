"""The manual's pages, cut into prose and code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


class Block(NamedTuple):
    page: str
    anchor: str
    language: str
    text: str

    @property
    def place(self):
        return f"{self.page}#{self.anchor}"


def prose(page):
    return _FENCED.sub("", page.read_text())


def anchors(markdown):
    """Of each heading, as GitHub spells them."""
    titles = _HEADING.findall(_FENCED.sub("", markdown))
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def blocks(*languages):
    """The code blocks of all pages in these languages, or in any."""
    return [
        Block(page.name, anchors(match.string[: match.start()])[-1], *match.groups())
        for page in PAGES
        for match in _FENCED.finditer(page.read_text())
        if not languages or match[1] in languages
    ]
