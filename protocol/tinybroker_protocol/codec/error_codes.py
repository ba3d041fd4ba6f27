"""Compiles the search of a response for its error codes."""

from collections.abc import Callable
from functools import cache

from tinybroker_protocol.codec.source import Source
from tinybroker_protocol.codec.structure import Structure


@cache
def error_finder(kind: type[Structure]) -> Callable[[Structure], set[int]]:
    """What gives the codes in such a message, at its top and in its arrays at any depth."""
    source = Source(f"find errors in {kind.__name__}", "o", {})
    source.line("codes = set()")
    _search(source, "o", kind)
    source.line("return codes")
    finder: Callable[[Structure], set[int]] = source.build()
    return finder


def _search(source: Source, owner: str, kind: type[Structure]) -> None:
    for field in kind.FIELDS:
        value = f"{owner}.{field.name}"
        if field.name.endswith("error_code"):
            source.line(f"if {value}: codes.add({value})")
        elif field.is_array and _has_codes(field.kind):
            item = source.variable()
            with source.block(f"for {item} in {value} or ()"):
                _search(source, item, field.kind)


def _has_codes(kind: type[Structure] | str) -> bool:
    return not isinstance(kind, str) and any(
        field.name.endswith("error_code") or (field.is_array and _has_codes(field.kind))
        for field in kind.FIELDS
    )
