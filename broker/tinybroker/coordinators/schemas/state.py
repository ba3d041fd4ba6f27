"""The registry's schemas, subjects and settings, and their records."""

import sys
from bisect import bisect_left, insort
from typing import NamedTuple, TypeVar

from tinybroker.config.broker import MIB
from tinybroker.coordinators.runtime.records import CoordinatorRecord, RecordFormats
from tinybroker.coordinators.runtime.topic import CoordinatorTopic, TopicLayout
from tinybroker_protocol.messages import (
    RegistrySettingKey,
    RegistrySettingValue,
    SchemaKey,
    SubjectVersionKey,
    SubjectVersionValue,
)
from tinybroker_protocol.messages.schema_value import SchemaValue, StoredReference

K = TypeVar("K")
V = TypeVar("V")

GLOBAL = ""  # in place of a subject, for the settings of the whole registry
NEXT_ID = "nextId"  # a global setting, which only ever rises

# Beside their text, in memory and with the indexes.
_SCHEMA_BYTES, _REFERENCE_BYTES, _VERSION_BYTES, _SETTING_BYTES = 1000, 600, 800, 400

TOPIC = CoordinatorTopic(
    "__schema_registry",
    key_type=None,
    key_name="schema",
    formats=RecordFormats(
        {
            0: (SchemaKey, SchemaValue),
            1: (SubjectVersionKey, SubjectVersionValue),
            2: (RegistrySettingKey, RegistrySettingValue),
        }
    ),
    layout=lambda config: TopicLayout(
        1,
        max(3, config.offsets_topic_replication_factor),
        4 * MIB,
        {"compression.type": "uncompressed", "unclean.leader.election.enable": "false"},
    ),
    commit_timeout_ms=lambda config: 5000,
    holds_user_data=True,
    format_level=1,
)


class SchemaReference(NamedTuple):
    """What a schema calls another, and where that one is registered."""

    name: str
    subject: str
    version: int


class StoredSchema(NamedTuple):
    """A schema, for as long as any version has it. Equal schemas have an equal `digest`."""

    id: int
    guid: bytes
    digest: bytes
    schema_type: str
    text: str
    references: tuple[SchemaReference, ...]
    metadata: str  # a JSON object, or empty

    @property
    def held_bytes(self) -> int:
        names = sum(len(each.name) + len(each.subject) for each in self.references)
        texts = sys.getsizeof(self.text) + sys.getsizeof(self.metadata) + names
        return _SCHEMA_BYTES + _REFERENCE_BYTES * len(self.references) + texts

    def record(self) -> CoordinatorRecord:
        value = SchemaValue(
            guid=self.guid,
            digest=self.digest,
            schema_type=self.schema_type,
            text=self.text.encode(),
            references=[StoredReference(**each._asdict()) for each in self.references],
            metadata=self.metadata.encode(),
        )
        return CoordinatorRecord(SchemaKey(id=self.id), value)


class SubjectVersion(NamedTuple):
    """One version of a subject. One that is softly `deleted` still keeps its schema."""

    subject: str
    version: int
    id: int
    deleted: bool = False

    @property
    def held_bytes(self) -> int:
        return _VERSION_BYTES + len(self.subject)

    def record(self) -> CoordinatorRecord:
        value = SubjectVersionValue(id=self.id, deleted=self.deleted)
        return self.tombstone()._replace(value=value)

    def tombstone(self) -> CoordinatorRecord:
        key = SubjectVersionKey(subject=self.subject, version=self.version)
        return CoordinatorRecord(key, None)


def schema_tombstone(schema_id: int) -> CoordinatorRecord:
    return CoordinatorRecord(SchemaKey(id=schema_id), None)


def setting_record(subject: str, name: str, text: str | None) -> CoordinatorRecord:
    value = None if text is None else RegistrySettingValue(text=text)
    return CoordinatorRecord(RegistrySettingKey(subject=subject, name=name), value)


def deleted_id_setting(schema_id: int) -> str:
    """The global setting that keeps, in hex, the digest of a schema that was deleted for good."""
    return f"deletedId.{schema_id}"


def setting_bytes(subject: str) -> int:
    return _SETTING_BYTES + len(subject)


class SchemasState:
    """The `ShardState` of the registry.

    Once it is loaded, every version has its schema, and every reference its version. No record's
    replay depends on another's, since compaction may leave them in any order.
    """

    def __init__(self) -> None:
        self.held_bytes = 0
        self.schemas: dict[int, StoredSchema] = {}
        self.versions: dict[str, dict[int, SubjectVersion]] = {}
        self.settings: dict[tuple[str, str], str] = {}  # by subject and name
        self.subjects: list[str] = []  # those of `versions`, sorted
        self.ids_by_digest: dict[bytes, dict[int, None]] = {}  # several only after an import
        self.ids_by_guid: dict[bytes, dict[int, None]] = {}
        self.uses: dict[int, dict[tuple[str, int], None]] = {}  # the versions that have an id
        self.referrers: dict[tuple[str, int], dict[int, None]] = {}  # ids, by what they refer to

    @property
    def next_id(self) -> int:
        return int(self.settings.get((GLOBAL, NEXT_ID), 1))

    def replay(self, record: CoordinatorRecord, offset: int, producer_id: int) -> None:
        key, value = record.key, record.value
        if isinstance(key, SchemaKey):
            self._drop_schema(key.id)
            if isinstance(value, SchemaValue):
                self._add_schema(key.id, value)
        elif isinstance(key, SubjectVersionKey):
            self._drop_version(key.subject, key.version)
            if isinstance(value, SubjectVersionValue):
                self._add_version(SubjectVersion(key.subject, key.version, value.id, value.deleted))
        elif isinstance(key, RegistrySettingKey):
            if self.settings.pop((key.subject, key.name), None) is not None:
                self.held_bytes -= setting_bytes(key.subject)
            if isinstance(value, RegistrySettingValue):
                self.settings[key.subject, key.name] = value.text
                self.held_bytes += setting_bytes(key.subject)

    def replay_marker(self, producer_id: int, committed: bool) -> None:
        """No transaction can write to this topic."""

    def _add_schema(self, schema_id: int, value: SchemaValue) -> None:
        schema = self.schemas[schema_id] = StoredSchema(
            schema_id,
            value.guid,
            value.digest,
            value.schema_type,
            value.text.decode(),
            tuple(SchemaReference(r.name, r.subject, r.version) for r in value.references),
            value.metadata.decode(),
        )
        self.held_bytes += schema.held_bytes
        self.ids_by_digest.setdefault(schema.digest, {})[schema_id] = None
        self.ids_by_guid.setdefault(schema.guid, {})[schema_id] = None
        for _, subject, version in schema.references:
            self.referrers.setdefault((subject, version), {})[schema_id] = None

    def _drop_schema(self, schema_id: int) -> None:
        if schema := self.schemas.pop(schema_id, None):
            self.held_bytes -= schema.held_bytes
            _unlist(self.ids_by_digest, schema.digest, schema_id)
            _unlist(self.ids_by_guid, schema.guid, schema_id)
            for _, subject, version in schema.references:
                _unlist(self.referrers, (subject, version), schema_id)

    def _add_version(self, added: SubjectVersion) -> None:
        if added.subject not in self.versions:
            insort(self.subjects, added.subject)
        self.versions.setdefault(added.subject, {})[added.version] = added
        self.uses.setdefault(added.id, {})[added.subject, added.version] = None
        self.held_bytes += added.held_bytes

    def _drop_version(self, subject: str, version: int) -> None:
        if dropped := self.versions.get(subject, {}).pop(version, None):
            self.held_bytes -= dropped.held_bytes
            _unlist(self.uses, dropped.id, (subject, version))
            if not self.versions[subject]:
                del self.versions[subject]
                del self.subjects[bisect_left(self.subjects, subject)]


def _unlist(index: dict[K, dict[V, None]], key: K, member: V) -> None:
    index.get(key, {}).pop(member, None)
    if not index.get(key):
        index.pop(key, None)
