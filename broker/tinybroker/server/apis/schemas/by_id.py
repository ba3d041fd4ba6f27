"""The calls under `/schemas`, and those about the registry as a whole."""

from collections.abc import AsyncIterator

from tinybroker.config.acl_terms import AclOperation
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.coordinators.schemas.state import StoredSchema, SubjectVersion
from tinybroker.ports.slices import Paced, pause
from tinybroker.schemas import SCHEMA_TYPES
from tinybroker.server.apis.schemas.arguments import subject_named
from tinybroker.server.apis.schemas.call import RegistryCall


async def root(call: RegistryCall) -> object:
    return {}


async def types(call: RegistryCall) -> object:
    return list(SCHEMA_TYPES)


async def contexts(call: RegistryCall) -> object:
    return await call.page(Paced(["."]))


async def schema(call: RegistryCall) -> object:
    fields = await call.describe(await _readable(call, call.given.id))
    if call.given.flag("fetchMaxId"):
        fields["maxId"] = call.reader.state.next_id - 1
    return fields


async def schema_text(call: RegistryCall) -> object:
    return (await call.text(await _readable(call, call.given.id))).encode()


async def subjects(call: RegistryCall) -> object:
    found = dict.fromkeys([each.subject async for each in _uses(call)])
    return await call.page(Paced(found))


async def versions(call: RegistryCall) -> object:
    return await call.page(
        {"subject": each.subject, "version": each.version} async for each in _uses(call)
    )


async def schema_by_guid(call: RegistryCall) -> object:
    return await call.describe(await _readable(call, _ids_of_guid(call)[0]))


async def ids_by_guid(call: RegistryCall) -> object:
    ids = _ids_of_guid(call)
    await _readable(call, ids[0])
    return await call.page({"context": ".", "id": each} async for each in Paced(ids))


def _ids_of_guid(call: RegistryCall) -> list[int]:
    if ids := call.reader.state.ids_by_guid.get(call.given.guid):
        return sorted(ids)
    raise RegistryError(RegistryCode.SCHEMA_NOT_FOUND, "Schema not found")


async def _readable(call: RegistryCall, schema_id: int) -> StoredSchema:
    """One may read a schema that is in any subject that one may read."""
    if hint := call.given.text("subject").removeprefix(":.:"):
        subject_named(hint)  # it would choose a context
    found, denied = call.reader.schema(schema_id), None
    for use in call.reader.uses(schema_id, deleted=True):
        if call.permissions.may_read(use.subject):
            return found
        denied = use.subject
        await pause()
    if denied is not None:
        call.permissions.require(AclOperation.DESCRIBE, denied)
    return call.reader.schema(schema_id)


async def _uses(call: RegistryCall) -> AsyncIterator[SubjectVersion]:
    found = await _readable(call, call.given.id)
    for use in call.reader.uses(found.id, deleted=call.given.flag("deleted")):
        await pause()
        if call.permissions.may_read(use.subject):
            yield use
