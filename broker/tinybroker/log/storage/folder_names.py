"""What a partition's folder is called. The name suits any file system, so data can be moved."""

import re
from collections.abc import Container

from tinybroker.config.topic_names import METADATA_TOPIC, name_problem

_FOLDER_NAME = re.compile(r"([a-zA-Z0-9._-]+)-([0-9]{1,10})")
# Windows takes `aux.orders-0` for a device. `aux-0` is a name like any other.
_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])\.", re.IGNORECASE)
_MAX_NAME_LENGTH = 255


def folder_names(topic: str, topic_id: bytes, partition: int) -> list[str]:
    """The names that a partition's folder may have, best first.

    The topic id stands in for a name that is no safe file name, or that is taken: by a deleted
    topic's leftovers, or by a topic that differs only in case, which some file systems ignore.
    """
    by_name, by_id = f"{topic}-{partition}", f"{topic_id.hex()}-{partition}"
    if name_problem(topic) or topic == METADATA_TOPIC or len(by_name) > _MAX_NAME_LENGTH:
        return [by_id]
    return [by_name, by_id]


def choose_folder_name(
    topic: str, topic_id: bytes, partition: int, taken: Container[str]
) -> str | None:
    """For a new folder. `taken` has names in lower case."""
    names = folder_names(topic, topic_id, partition)
    return next((n for n in names if n.lower() not in taken and not _DEVICE.match(n)), None)


def parse_folder_name(name: str) -> tuple[str, int] | None:
    """The topic or its id, and the partition. None if it is no partition's name."""
    match = _FOLDER_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match and match[1] != METADATA_TOPIC else None
