"""What a topic may be called."""

import re

from tinybroker.config.setting import quote

METADATA_TOPIC = "__cluster_metadata"

MAX_NAME_LENGTH = 249


def name_problem(name: str) -> str | None:
    """Why no topic can have this name. A name without a problem is safe as part of a path."""
    if not name:
        reason = "the empty string is not allowed"
    elif name in (".", ".."):
        reason = f"{name!r} is not allowed"
    elif len(name) > MAX_NAME_LENGTH:
        reason = f"{quote(name)} is longer than {MAX_NAME_LENGTH} characters"
    elif not re.fullmatch(r"[a-zA-Z0-9._-]+", name):
        reason = f"{quote(name)} has characters other than ASCII letters, digits, '.', '_' and '-'"
    else:
        return None
    return f"Topic name is invalid: {reason}"


def collision_key(name: str) -> str:
    """Kafka's metrics spell '.' as '_', so it refuses two topics that differ only in those."""
    return name.replace(".", "_")
