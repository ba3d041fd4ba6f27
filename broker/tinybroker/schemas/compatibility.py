"""The seven compatibility levels: which earlier versions a new schema must read, or be read by."""

from collections.abc import Iterator, Sequence
from itertools import islice

from tinybroker.schemas.schema import Incompatibility, Schema, Sides

COMPATIBILITY_LEVELS = (
    "NONE",
    "BACKWARD",
    "BACKWARD_TRANSITIVE",
    "FORWARD",
    "FORWARD_TRANSITIVE",
    "FULL",
    "FULL_TRANSITIVE",
)
MAX_REASONS = 20


def check_compatibility(
    level: str, new: Schema, earlier: Sequence[tuple[int, Schema]]
) -> list[str]:
    """Why `new` may not follow `earlier`, the (version, schema) pairs from oldest to latest.

    The list is empty if it may. Otherwise it is about the latest version that stands in the way.
    """
    if level not in COMPATIBILITY_LEVELS:
        raise ValueError(f"{level!r} is no compatibility level")
    direction, _, transitive = level.partition("_")
    if direction == "NONE":
        return []
    for version, old in reversed(earlier if transitive else earlier[-1:]):
        found = _compare(direction, new, old, f"version {version}")
        if reasons := [str(reason) for reason in islice(found, MAX_REASONS)]:
            return reasons
    return []


def _compare(direction: str, new: Schema, old: Schema, old_name: str) -> Iterator[Incompatibility]:
    if new.schema_type != old.schema_type:
        what = f"the new schema is {new.schema_type}, and {old_name} is {old.schema_type}"
        yield Incompatibility("SCHEMA_TYPE_CHANGED", "/", what)
        return
    try:
        if direction != "FORWARD":
            yield from new.incompatibilities(old, Sides("the new schema", old_name))
        if direction != "BACKWARD":
            yield from old.incompatibilities(new, Sides(old_name, "the new schema"))
    except RecursionError:
        what = f"the types are nested too deeply to be compared with {old_name}"
        yield Incompatibility("TOO_COMPLEX", "/", what)
