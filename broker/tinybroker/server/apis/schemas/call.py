"""One call of the REST API, as its handler sees it, and the forms of its answers."""

import json
from collections.abc import AsyncIterable
from typing import Any, NamedTuple
from uuid import UUID

from tinybroker.config.acl_terms import AclOperation
from tinybroker.config.broker import MIB
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.coordinators.schemas.reading import RegistryReader, SchemaProposal
from tinybroker.coordinators.schemas.state import StoredSchema, SubjectVersion
from tinybroker.server.apis.schemas.arguments import CallArguments
from tinybroker.server.apis.schemas.permissions import SubjectPermissions
from tinybroker_protocol.messages import SchemaCallResponse

MAX_LIST_BYTES = 8 * MIB
_MAX_MESSAGE_LENGTH = 16 << 10


class RegistryCall(NamedTuple):
    """A handler gives data for JSON, or the answer's bytes."""

    given: CallArguments
    permissions: SubjectPermissions
    reader: RegistryReader

    def proposal(self) -> SchemaProposal:
        """The schema in the body. Through a reference, it could tell of another subject's."""
        for reference in self.given.proposal.references:
            self.permissions.require(AclOperation.DESCRIBE, reference.subject)
        return self.given.proposal

    async def text(self, schema: StoredSchema) -> str:
        form = self.given.format_for(schema.schema_type)
        return schema.text if form is None else await self.reader.formatted(schema, form)

    async def describe(self, schema: StoredSchema) -> dict[str, Any]:
        fields: dict[str, Any] = {"guid": guid_text(schema), "schemaType": schema.schema_type}
        if schema.references:
            fields["references"] = [each._asdict() for each in schema.references]
        if schema.metadata:
            fields["metadata"] = json.loads(schema.metadata)
        return fields | {"schema": await self.text(schema)}

    async def describe_version(self, version: SubjectVersion) -> dict[str, Any]:
        return version._asdict() | await self.describe(self.reader.schema(version.id))

    async def page(self, items: AsyncIterable[Any], *, of_versions: bool = False) -> bytes:
        """The items that `offset` and `limit` choose, as a JSON list."""
        skipped, limit = self.given.number("offset", 0), self.given.number("limit", -1)
        parts: list[str] = []
        size = 0
        async for item in items:
            if len(parts) == limit:
                break
            if (skipped := skipped - 1) >= 0:
                continue
            parts.append(json.dumps(await self.describe_version(item) if of_versions else item))
            if (size := size + len(parts[-1])) > MAX_LIST_BYTES:
                raise RegistryError(
                    RegistryCode.BAD_REQUEST,
                    f"The list is over {MAX_LIST_BYTES // MIB} MiB. Ask for it in parts, with"
                    f" offset and limit: the first {len(parts) - 1} items fit",
                )
        return f"[{','.join(parts)}]".encode()


def guid_text(schema: StoredSchema) -> str:
    return str(UUID(bytes=schema.guid))


def error_body(code: int, message: str) -> bytes:
    return json.dumps({"error_code": code, "message": message[:_MAX_MESSAGE_LENGTH]}).encode()


def refused(error: RegistryError) -> SchemaCallResponse:
    return SchemaCallResponse(status=error.code.status, body=error_body(error.code, error.message))
