"""Deliberate differences from Kafka. The manual's table is the one place that declares them."""

import functools
import re
from pathlib import Path

MANUAL = Path(__file__).parents[3] / "docs" / "compatibility.md"


@functools.cache
def declared_differences():
    section = MANUAL.read_text().partition("\n## Different answers\n")[2].partition("\n## ")[0]
    return frozenset(re.findall(r"^\| `([a-z0-9-]+)` \|", section, re.MULTILINE))


class Difference:
    """A row of that table, and the fields of an answer that it excuses."""

    def __init__(self, name, *fields):
        assert name in declared_differences(), f"{MANUAL.name} declares no difference {name!r}"
        self.name = name
        self.fields = fields
