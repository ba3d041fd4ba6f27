"""What earlier loads into a topic did, kept where their progress is: in consumer groups.

A document is the metadata of a committed offset, in as many groups as it needs. It is found by a
file's name, by its records or by its text, and expires as any offset does. Documents are written
in one transaction, whose id is the topic's: of two loads that plan at once, one is fenced.
"""

import base64
import functools
import hashlib
import itertools
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tinybroker.client import groups
from tinybroker.client.session import ClientSession
from tinybroker.errors import TinybrokerError
from tinybroker.spark.loading.places import Places

PREFIX = "tinybroker-load-"

_FORMAT = 1
_PAGE_CHARS = 4000  # Kafka's offset.metadata.max.bytes is 4,096
_PLAIN_GROUP = re.compile(rf"{PREFIX}[0-9a-f]{{32}}")

Key = tuple[str, str]  # "name", "copy" (a skipped file's name), "records" or "text", and its value


class Step(NamedTuple):
    """The rows of a file that one call set out to write.

    The offsets of `group` count what each lane has written, under a transactional id that begins
    with `writer`. The fingerprint `keys` shows whether the rows still fall into the same lanes.
    """

    group: str
    writer: str
    lanes: int
    partitions: int
    rows: int
    keys: str
    places: Places


class Entry(NamedTuple):
    """A file whose rows at `places`, with the fingerprint `text`, are written or are in `steps`.

    Its `id` stays while it grows. A file that replaces it at the same path has another.
    """

    id: str
    name: str
    records: str
    text: str
    places: Places
    steps: tuple[Step, ...]


class History:
    def __init__(self, session: ClientSession, topic: str, topic_id: bytes, label: str) -> None:
        self._session = session
        self._topic = topic
        self._scope = topic, topic_id.hex()
        self._label = label
        self.planner = f"{PREFIX}plan-{_digest((*self._scope, label))}"

    def read(self, key: Key, *, stable: bool) -> list[Entry]:
        """With `stable`, it waits for a transaction that is ending."""
        text, pages = "", 1
        for page in itertools.count():
            if page == pages:
                break
            commits = self._commits(self._group(key, page), stable=stable)
            if (self._topic, 0) not in commits:
                return []
            pages, part = commits[self._topic, 0]
            text += part
        try:
            form, entries = json.loads(zlib.decompress(base64.b64decode(text)))
            if form != _FORMAT:
                raise TinybrokerError(f"a newer tinybroker has loaded into {self._topic!r}")
            return [_entry(*each) for each in entries]
        except (ValueError, TypeError, zlib.error):
            if not stable:
                return []  # it is being replaced, and will be read again before anything is written
            raise TinybrokerError(
                f"the group {self._group(key, 0)} is not as load left it; delete it, or use --label"
            ) from None

    def pages(self, documents: Mapping[Key, Sequence[Entry]]) -> Iterator[tuple[str, int, str]]:
        """The groups, offsets and metadata that store these."""
        for key, entries in documents.items():
            packed = zlib.compress(json.dumps([_FORMAT, entries]).encode())
            text = base64.b64encode(packed).decode()
            starts = range(0, len(text), _PAGE_CHARS)
            for page, start in enumerate(starts):
                yield self._group(key, page), len(starts), text[start : start + _PAGE_CHARS]

    def written(self, group: str) -> int:
        return sum(groups.committed(self._session, group).values())

    def plain_group(self, identity: str) -> str:
        """Where an archive's progress is, and where release 094db85 kept a file's."""
        return PREFIX + _digest((*self._scope, identity, self._label))

    def plain_partitions(self, group: str) -> int | None:
        """Over how many partitions such a load was spread, if it was begun."""
        found = self._commits(group, stable=False).values()
        return next((int(text) for offset, text in found if offset > 0 and text), None)

    @functools.cached_property
    def has_plain_groups(self) -> bool:
        names = (each.id for each in groups.list_groups(self._session))
        return any(
            topic == self._topic
            for name in filter(_PLAIN_GROUP.fullmatch, names)
            for topic, _ in groups.committed(self._session, name)
        )

    def _commits(self, group: str, *, stable: bool) -> dict[tuple[str, int], tuple[int, str]]:
        """confluent-kafka stores metadata with the NUL that ends it in C."""
        found = groups.commits(self._session, group, stable=stable)
        return {at: (offset, text.rstrip("\0")) for at, (offset, text) in found.items()}

    def _group(self, key: Key, page: int) -> str:
        return f"{PREFIX}file-{_digest((*self._scope, self._label, *key))}-{page}"


def _digest(parts: tuple[str, ...]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _entry(id_: str, name: str, records: str, text: str, places: Any, steps: Any) -> Entry:
    own = (Step._make([*fields, Places(tuple(bounds))]) for *fields, (bounds,) in steps)
    return Entry(id_, name, records, text, Places(tuple(places[0])), tuple(own))
