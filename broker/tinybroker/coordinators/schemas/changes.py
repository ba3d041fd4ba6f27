"""What changes the registry's state: registering, deleting, and the settings."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tinybroker.config.setting import INT_MAX, quote
from tinybroker.coordinators.schemas.coordinator import SchemaCoordinator, SchemaShard
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.coordinators.schemas.reading import (
    COMPATIBILITY,
    DEFAULTS,
    LATEST,
    MODE,
    RegistryReader,
    SchemaProposal,
)
from tinybroker.coordinators.schemas.state import (
    GLOBAL,
    NEXT_ID,
    StoredSchema,
    SubjectVersion,
    deleted_id_setting,
    schema_tombstone,
    setting_bytes,
    setting_record,
)
from tinybroker.ports.slices import Paced, pause
from tinybroker_protocol.errors import ErrorCode, KafkaError

MAX_STORED_BYTES = 1_000_000  # of one schema, so that its batch fits any internal topic
MAX_VERSIONS = 10_000  # of one subject
_VERSIONS_PER_BATCH = 100
_NOT_PERMITTED = RegistryCode.OPERATION_NOT_PERMITTED


class Placement(NamedTuple):
    """What a client has chosen for its schema. All but the version need the mode IMPORT."""

    id: int | None = None
    version: int | None = None
    guid: bytes | None = None


class RegistryWriter:
    """One call's changes, made while it holds the coordinator's `changing`.

    An id is given in the batch that raises the next id, and nobody hears of it before that batch is
    committed. So no later coordinator gives it again. A schema that is deleted for good leaves its
    digest behind, so that no import gives its id to another.
    """

    def __init__(self, coordinator: SchemaCoordinator, shard: SchemaShard) -> None:
        self._runtime = coordinator.runtime
        self._shard = shard
        self._state = shard.state
        self._reader = RegistryReader(shard.state, coordinator.workers)

    async def register(
        self, subject: str, proposal: SchemaProposal, chosen: Placement, *, normalize: bool
    ) -> SubjectVersion:
        """The version that has the schema, which is added unless there is one."""
        reader = self._reader
        schema = await reader.identify(subject, proposal, normalize)
        known = reader.find(subject, schema.digest)
        importing = reader.setting(subject, MODE) == "IMPORT"
        held = self._state.schemas.get(chosen.id or 0)
        if importing and held and chosen.guid not in (None, held.guid):
            raise RegistryError(_NOT_PERMITTED, f"Schema {held.id} has another GUID already")
        if known and chosen.id in (None, known.id) and chosen.version in (None, known.version):
            return known
        self._require_writable(subject)
        history = reader.history(subject, deleted=True)
        if len(history) >= MAX_VERSIONS:
            raise RegistryError(_NOT_PERMITTED, f"A subject has at most {MAX_VERSIONS} versions")
        number = history[-1].version + 1 if history else 1
        if importing:
            number = chosen.version or number
            return self._add(subject, number, self._imported(subject, number, schema, chosen))
        if chosen.id is not None:
            raise RegistryError(_NOT_PERMITTED, f"{_name(subject)} is not in import mode")
        if chosen.version not in (None, number):
            message = f"Invalid schema: the next version is {number}, not {chosen.version}"
            raise RegistryError(RegistryCode.INVALID_SCHEMA, message)
        for _, target, version in schema.references:
            if reader.version(target, version, deleted=True).deleted:
                message = f"Invalid schema: version {version} of {quote(target)} is deleted"
                raise RegistryError(RegistryCode.INVALID_SCHEMA, message)
        live = [each for each in history if not each.deleted]
        if reasons := await reader.incompatibilities(subject, schema, live):
            raise RegistryError(
                RegistryCode.INCOMPATIBLE_SCHEMA,
                f"The schema is incompatible with an earlier schema of subject {quote(subject)},"
                f" at the level {reader.setting(subject, COMPATIBILITY)}: {'; '.join(reasons)}",
            )
        ids = self._state.ids_by_digest.get(schema.digest) or [self._state.next_id]
        return self._add(subject, number, schema._replace(id=min(ids)))

    async def delete_version(self, subject: str, number: int, *, permanent: bool) -> int:
        self._require_writable(subject)
        found = self._reader.version(subject, number, deleted=permanent or number != LATEST)
        what = f"Version {found.version} of subject {quote(subject)}"
        if permanent and not found.deleted:
            raise RegistryError(RegistryCode.VERSION_NOT_SOFT_DELETED, _not_soft_deleted(what))
        if found.deleted and not permanent:
            raise RegistryError(RegistryCode.VERSION_SOFT_DELETED, _soft_deleted(what))
        await self._delete([found], permanent)
        return found.version

    async def delete_subject(self, subject: str, *, permanent: bool) -> list[int]:
        self._require_writable(subject)
        versions = self._reader.versions(subject, deleted=True)
        live = [each for each in versions if not each.deleted]
        if permanent and live:
            message = _not_soft_deleted(_name(subject))
            raise RegistryError(RegistryCode.SUBJECT_NOT_SOFT_DELETED, message)
        if not (permanent or live):
            raise RegistryError(RegistryCode.SUBJECT_SOFT_DELETED, _soft_deleted(_name(subject)))
        await self._delete(live or versions, permanent)
        if permanent:
            self._store_settings(subject, dict.fromkeys(DEFAULTS))
        return [each.version for each in live or versions]

    def configure(self, subject: str, settings: Mapping[str, str | None]) -> None:
        """None removes a setting."""
        self._require_writable(subject)
        self._store_settings(subject, settings)

    async def set_mode(self, subject: str, mode: str | None, *, force: bool) -> None:
        if mode == "IMPORT" and not force and self._reader.setting(subject, MODE) != mode:
            async for each in Paced([subject] if subject else self._state.subjects):
                if self._reader.history(each):
                    message = "Cannot import, since there are schemas already. Set force=true"
                    raise RegistryError(_NOT_PERMITTED, message)
        self._store_settings(subject, {MODE: mode})

    def _imported(
        self, subject: str, number: int, schema: StoredSchema, chosen: Placement
    ) -> StoredSchema:
        state = self._state
        if chosen.id is None:
            message = f"{_name(subject)} is in import mode, so a new schema needs an id"
            raise RegistryError(_NOT_PERMITTED, message)
        guid = chosen.guid or schema.guid
        for holder in (chosen.id, *state.ids_by_guid.get(guid, ())):
            if holder in state.schemas and state.schemas[holder].digest != schema.digest:
                what = "id" if holder == chosen.id else "GUID"
                raise RegistryError(_NOT_PERMITTED, f"That {what} belongs to schema {holder}")
        former = state.settings.get((GLOBAL, deleted_id_setting(chosen.id)))
        if former not in (None, schema.digest.hex()):
            message = f"The id {chosen.id} was that of another schema, which records may still name"
            raise RegistryError(_NOT_PERMITTED, message)
        if (held := state.versions.get(subject, {}).get(number)) and held.id != chosen.id:
            message = f"Version {number} of subject {quote(subject)} has schema {held.id} already"
            raise RegistryError(_NOT_PERMITTED, message)
        return schema._replace(id=chosen.id, guid=guid)

    def _add(self, subject: str, number: int, schema: StoredSchema) -> SubjectVersion:
        if max(number, schema.id) > INT_MAX:
            raise RegistryError(_NOT_PERMITTED, f"No id or version is left below {INT_MAX}")
        added = SubjectVersion(subject, number, schema.id)
        records, growth = [added.record()], added.held_bytes
        if schema.id not in self._state.schemas:
            record = schema.record()
            assert record.value is not None
            if (size := len(record.value.encode(0))) > MAX_STORED_BYTES:
                message = f"The schema takes {size} bytes, and the most is {MAX_STORED_BYTES}"
                raise RegistryError(RegistryCode.SCHEMA_TOO_LARGE, message)
            records.append(record)
            growth += schema.held_bytes
        if schema.id >= self._state.next_id:
            records.append(setting_record(GLOBAL, NEXT_ID, str(schema.id + 1)))
        self._require_room(growth)
        self._shard.write(records)
        return added

    async def _delete(self, versions: Sequence[SubjectVersion], permanent: bool) -> None:
        """A schema goes in the batch of its last version."""
        state, doomed = self._state, {each[:2] for each in versions}
        async for each in Paced(versions):
            async for referrer in Paced(state.referrers.get(each[:2], ())):
                for use in self._reader.uses(referrer, deleted=permanent):
                    # Versions go from the latest down, so only a later one is gone in time.
                    if use[:2] not in doomed or use.version < each.version:
                        raise RegistryError(
                            RegistryCode.REFERENCE_EXISTS,
                            f"Schema {referrer} refers to version {each.version}"
                            f" of subject {quote(each.subject)}",
                        )
        for end in range(len(versions), 0, -_VERSIONS_PER_BATCH):
            await pause()
            batch = versions[max(end - _VERSIONS_PER_BATCH, 0) : end]
            if not permanent:
                self._shard.write([each._replace(deleted=True).record() for each in batch])
                continue
            going = {each[:2] for each in batch}
            records = [each.tombstone() for each in batch]
            for id in dict.fromkeys(each.id for each in batch):
                if state.uses[id].keys() <= going:
                    digest = state.schemas[id].digest.hex()
                    records.append(setting_record(GLOBAL, deleted_id_setting(id), digest))
                    records.append(schema_tombstone(id))
            self._shard.write(records)

    def _store_settings(self, subject: str, settings: Mapping[str, str | None]) -> None:
        held = self._state.settings
        changed = {k: text for k, text in settings.items() if held.get((subject, k)) != text}
        self._require_room(setting_bytes(subject) * sum((subject, k) not in held for k in changed))
        self._shard.write([setting_record(subject, *each) for each in changed.items()])

    def _require_writable(self, subject: str) -> None:
        if self._reader.setting(subject, MODE).startswith("READONLY"):
            raise RegistryError(_NOT_PERMITTED, f"{_name(subject)} is in read-only mode")

    def _require_room(self, growth: int) -> None:
        try:
            self._runtime.require_room(ErrorCode.POLICY_VIOLATION, growth)
        except KafkaError as error:
            raise RegistryError(_NOT_PERMITTED, str(error.message)) from None


def _name(subject: str) -> str:
    return "The registry" if subject == GLOBAL else f"Subject {quote(subject)}"


def _soft_deleted(what: str) -> str:
    return f"{what} was soft deleted. Set permanent=true to delete it permanently"


def _not_soft_deleted(what: str) -> str:
    return f"{what} must be soft deleted before it is deleted permanently"
