"""The names of partitions' directories, and the file in each that says whose it is."""

import re
from binascii import a2b_base64, b2a_base64

from tinybroker.config.topic_names import METADATA_TOPIC, name_problem

METADATA_FILE = "partition.metadata"
INCOMING_FILE = "incoming"
"""Marks the copy that a move has made, for as long as the original may exist."""

_FOLDER_NAME = re.compile(r"([a-zA-Z0-9._-]+)-([0-9]{1,10})")
_METADATA = re.compile(rb"version: 0\ntopic_id: ([A-Za-z0-9_-]{22})\n?")
_MAX_NAME_LENGTH = 255
_TO_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def folder_names(topic: str, topic_id: bytes, index: int) -> list[str]:
    """The names that a partition's directory may have, best first.

    The topic id stands in for a name that is no safe file name, or that is taken: by a deleted
    topic's leftovers, or by a topic that differs only in case, which some file systems ignore.
    """
    by_name, by_id = f"{topic}-{index}", f"{topic_id.hex()}-{index}"
    if name_problem(topic) or topic == METADATA_TOPIC or len(by_name) > _MAX_NAME_LENGTH:
        return [by_id]
    return [by_name, by_id]


def parse_folder_name(name: str) -> tuple[str, int] | None:
    match = _FOLDER_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match and match[1] != METADATA_TOPIC else None


def encode_metadata(topic_id: bytes) -> bytes:
    return b"version: 0\ntopic_id: " + b2a_base64(topic_id)[:22].translate(_TO_URL_SAFE)


def decode_metadata(content: bytes | None) -> bytes | None:
    """The topic id, or None if the file is missing or torn."""
    match = _METADATA.fullmatch(content or b"")
    return a2b_base64(match[1].translate(_FROM_URL_SAFE) + b"==") if match else None
