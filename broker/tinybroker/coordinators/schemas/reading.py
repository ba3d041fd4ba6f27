"""What is asked of the registry's state. What is missing is a `RegistryError`."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from tinybroker.config.broker import MIB
from tinybroker.config.setting import quote
from tinybroker.coordinators.schemas import checks
from tinybroker.coordinators.schemas.checks import SchemaSource
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.coordinators.schemas.state import (
    GLOBAL,
    SchemaReference,
    SchemasState,
    StoredSchema,
    SubjectVersion,
)
from tinybroker.ports.isolation import IsolatedWorkError
from tinybroker.ports.slices import pause
from tinybroker.ports.workers import Workers

T = TypeVar("T")

LATEST = -1
COMPATIBILITY, NORMALIZE, MODE = "compatibility", "normalize", "mode"
DEFAULTS = {COMPATIBILITY: "BACKWARD", NORMALIZE: "false", MODE: "READWRITE"}
MAX_CHECKED_LENGTH = 16 * MIB  # of all the stored schemas that one check reads
_ITEM_LENGTH = 200  # what a schema or a reference counts for, beside its text


class SchemaProposal(NamedTuple):
    """A schema as a client sent it."""

    schema_type: str
    text: str
    references: tuple[SchemaReference, ...] = ()
    metadata: str = ""


class RegistryReader:
    """The state, as one call sees it. Others may change it wherever a method awaits."""

    def __init__(self, state: SchemasState, workers: Workers) -> None:
        self.state = state
        self._workers = workers

    def setting(self, subject: str, name: str) -> str:
        """The one in force."""
        own, common = (self.state.settings.get((each, name)) for each in (subject, GLOBAL))
        if name == MODE and common == "READONLY_OVERRIDE":
            return common
        return own or common or DEFAULTS[name]

    def schema(self, schema_id: int) -> StoredSchema:
        if schema_id not in self.state.schemas:
            raise RegistryError(RegistryCode.SCHEMA_NOT_FOUND, f"Schema {schema_id} not found")
        return self.state.schemas[schema_id]

    def history(self, subject: str, *, deleted: bool = False) -> list[SubjectVersion]:
        """A subject's versions, oldest first, if any. With `deleted`, also the softly deleted."""
        held = self.state.versions.get(subject, {})
        return [each for n in sorted(held) if not (each := held[n]).deleted or deleted]

    def versions(self, subject: str, *, deleted: bool = False) -> list[SubjectVersion]:
        """As `history`, of a subject that must exist."""
        if found := self.history(subject, deleted=deleted):
            return found
        raise RegistryError(RegistryCode.SUBJECT_NOT_FOUND, f"Subject {quote(subject)} not found.")

    def version(self, subject: str, number: int, *, deleted: bool = False) -> SubjectVersion:
        found = self.state.versions.get(subject, {}).get(number)
        if found and (deleted or not found.deleted):
            return found
        latest = self.versions(subject, deleted=deleted)[-1]
        if number != LATEST:
            raise RegistryError(RegistryCode.VERSION_NOT_FOUND, f"Version {number} not found.")
        return latest

    def uses(self, schema_id: int, *, deleted: bool = False) -> Iterable[SubjectVersion]:
        """The versions that have a schema. One may pause between them."""
        for subject, number in list(self.state.uses.get(schema_id, ())):
            use = self.state.versions.get(subject, {}).get(number)
            if use and use.id == schema_id and (deleted or not use.deleted):
                yield use

    def find(self, subject: str, digest: bytes, *, deleted: bool = False) -> SubjectVersion | None:
        """The subject's latest version that has this schema."""
        ids = self.state.ids_by_digest.get(digest, ())
        history = self.history(subject, deleted=deleted) if ids else []
        return next((each for each in reversed(history) if each.id in ids), None)

    async def identify(
        self, subject: str, proposal: SchemaProposal, normalize: bool
    ) -> StoredSchema:
        """The schema as it would be stored, without an id. Raises if it is not valid."""
        found = [await self._resolve(each) for each in proposal.references]
        proposal = proposal._replace(references=tuple(reference for reference, _ in found))
        targets = [target for _, target in found]
        normalize = normalize or self.setting(subject, NORMALIZE) == "true"
        schema = _unnumbered(proposal, targets)
        if normalize or schema.digest not in self.state.ids_by_digest:
            source = self._source(schema)
            others = await self._sources(source.references.values())
            text = await self._isolated(partial(checks.text_to_store, source, others, normalize))
            if normalize:
                proposal = proposal._replace(references=tuple(sorted(proposal.references)))
                targets = [target for _, target in sorted(found)]
            schema = _unnumbered(proposal._replace(text=text.decode()), targets)
        return schema

    async def formatted(self, schema: StoredSchema, form: str) -> str:
        source = self._source(schema)
        others = await self._sources(source.references.values())
        return await self._isolated(partial(checks.formatted, source, others, form))

    async def incompatibilities(
        self, subject: str, schema: StoredSchema, earlier: Sequence[SubjectVersion]
    ) -> list[str]:
        """Why the schema may not follow these versions, at the subject's level."""
        level = self.setting(subject, COMPATIBILITY)
        if level == "NONE" or not earlier:
            return []
        earlier = earlier if level.endswith("_TRANSITIVE") else earlier[-1:]
        source, ids = self._source(schema), [(each.version, each.id) for each in earlier]
        others = await self._sources([*source.references.values(), *(id for _, id in ids)])
        return await self._isolated(partial(checks.incompatibilities, source, others, level, ids))

    async def _resolve(self, reference: SchemaReference) -> tuple[SchemaReference, StoredSchema]:
        await pause()
        _, subject, number = reference
        try:
            target = self.version(subject, number, deleted=number != LATEST)
        except RegistryError:
            message = f"Invalid schema: it refers to version {number} of {quote(subject)}"
            raise RegistryError(
                RegistryCode.INVALID_SCHEMA, f"{message}, which is not registered"
            ) from None
        return reference._replace(version=target.version), self.schema(target.id)

    def _source(self, schema: StoredSchema) -> SchemaSource:
        ids = {
            r.name: self.version(r.subject, r.version, deleted=True).id for r in schema.references
        }
        return SchemaSource(schema.schema_type, schema.text, ids)

    async def _sources(self, ids: Iterable[int]) -> dict[int, SchemaSource]:
        """Those schemas, and all that they refer to."""
        found: dict[int, SchemaSource] = {}
        wanted, length = list(ids), 0
        while wanted:
            await pause()
            if (schema_id := wanted.pop()) not in found:
                source = found[schema_id] = self._source(self.schema(schema_id))
                wanted += source.references.values()
                length += len(source.text) + _ITEM_LENGTH * (1 + len(source.references))
            if length > MAX_CHECKED_LENGTH:
                raise RegistryError(
                    RegistryCode.SCHEMA_TOO_LARGE,
                    "The references and earlier versions that this check reads are over"
                    f" {MAX_CHECKED_LENGTH // MIB} MiB together",
                )
        return found

    async def _isolated(self, check: Callable[[], T]) -> T:
        try:
            outcome = await self._workers.run_isolated(partial(checks.attempt, check))
        except IsolatedWorkError as error:
            message = f"The schema could not be checked: {error}"
            raise RegistryError(RegistryCode.OPERATION_TIMEOUT, message) from None
        if isinstance(outcome, RegistryError):
            raise outcome
        return outcome


def _unnumbered(proposal: SchemaProposal, targets: Sequence[StoredSchema]) -> StoredSchema:
    """The digest covers what the references lead to, since a version's number can be used again."""
    identity = json.dumps([*proposal, [target.digest.hex() for target in targets]])
    digest = hashlib.sha256(identity.encode()).digest()
    return StoredSchema(0, digest[:16], digest, *proposal)
