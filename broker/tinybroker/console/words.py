"""Numbers and lists in sentences."""

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def nodes(ids: Iterable[int]) -> str:
    *others, last = sorted(ids)
    return f"nodes {', '.join(map(str, others))} and {last}" if others else f"node {last}"
