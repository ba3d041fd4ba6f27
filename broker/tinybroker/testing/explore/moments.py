"""A moment of a run, named by what a client does then, so that the next run has it too."""

import re
from typing import NamedTuple

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# A time, a port, a process id or a random token. "orders.v2" and "topic1" keep their digits.
_TOKEN = re.compile(r"(?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{6,}(?![a-z0-9])|\d{4,}", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![a-z0-9])\d+(?![a-z0-9])", re.IGNORECASE)
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]+")  # in some shell, or between the parts of a name
_SEPARATORS = re.compile(r"([._-])[._-]+")
_LONGEST_LABEL = 60


class Moment(NamedTuple):
    """A client's `number`th request of an API about a topic, a group or a transactional id."""

    client: str
    api: str
    subject: str
    number: int

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


def subject_label(name: str) -> str:
    """The name without what is likely to differ in the next run, and safe in any shell."""
    plain = _UNSAFE.sub("_", _TOKEN.sub("", _UUID.sub("", name)))
    label = _SEPARATORS.sub(r"\1", plain).strip("._-")[:_LONGEST_LABEL]
    return label or ("_" if name else "")


def client_label(client_id: str) -> str:
    """Libraries also number their clients, from the start of the process on."""
    return subject_label(_NUMBER.sub("", _TOKEN.sub("", _UUID.sub("", client_id)))) or "_"
