"""The calls under `/subjects` and `/compatibility`."""

import json
from collections.abc import AsyncIterator

from tinybroker.coordinators.schemas.changes import RegistryWriter
from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.coordinators.schemas.reading import LATEST
from tinybroker.coordinators.schemas.state import SubjectVersion
from tinybroker.ports.slices import Paced, pause
from tinybroker.server.apis.schemas.call import RegistryCall, guid_text


async def names(call: RegistryCall) -> object:
    only_deleted = call.given.flag("deletedOnly")
    return await call.page(
        history[0].subject
        async for history in _histories(call, only_deleted or call.given.flag("deleted"))
        if not only_deleted or all(each.deleted for each in history)
    )


async def all_versions(call: RegistryCall) -> object:
    if call.given.text("ruleType"):
        raise RegistryError(RegistryCode.INVALID_RULESET, "tinybroker's registry has no rules")
    first = -1 if call.given.flag("latestOnly") else 0
    found = (
        each
        async for history in _histories(call, call.given.flag("deleted"))
        async for each in Paced(history[first:])
    )
    return await call.page(found, of_versions=True)


async def numbers(call: RegistryCall) -> object:
    given, only_deleted = call.given, call.given.flag("deletedOnly")
    found = call.reader.versions(given.subject, deleted=only_deleted or given.flag("deleted"))
    return await call.page(Paced(v.version for v in found if v.deleted or not only_deleted))


async def version(call: RegistryCall) -> object:
    return await call.describe_version(_version(call))


async def version_text(call: RegistryCall) -> object:
    return (await call.text(call.reader.schema(_version(call).id))).encode()


async def referrers(call: RegistryCall) -> object:
    reader, deleted = call.reader, call.given.flag("deleted")
    target = reader.version(call.given.subject, call.given.version, deleted=True)
    return await call.page(
        each
        async for each in Paced(sorted(reader.state.referrers.get(target[:2], ())))
        if any(reader.uses(each, deleted=deleted))
    )


async def latest_with_metadata(call: RegistryCall) -> object:
    given, reader = call.given, call.reader
    wanted = dict(zip(given.query.get("key", ()), given.query.get("value", ()), strict=False))
    async for each in Paced(
        reversed(reader.versions(given.subject, deleted=given.flag("deleted")))
    ):
        properties = json.loads(reader.schema(each.id).metadata or "{}").get("properties", {})
        if wanted.items() <= properties.items():
            return await call.describe_version(each)
    raise RegistryError(RegistryCode.SCHEMA_NOT_FOUND, "Schema not found")


async def look_up(call: RegistryCall) -> object:
    given, reader, deleted = call.given, call.reader, call.given.flag("deleted")
    proposal = call.proposal()
    reader.versions(given.subject, deleted=deleted)
    schema = await reader.identify(given.subject, proposal, given.flag("normalize"))
    if found := reader.find(given.subject, schema.digest, deleted=deleted):
        return await call.describe_version(found)
    raise RegistryError(RegistryCode.SCHEMA_NOT_FOUND, "Schema not found")


async def check_against_subject(call: RegistryCall) -> object:
    return await _check(call, call.reader.history(call.given.subject))


async def check_against_version(call: RegistryCall) -> object:
    if call.given.version == LATEST:
        return await _check(call, call.reader.history(call.given.subject)[-1:])
    return await _check(call, [_version(call)])


async def register(call: RegistryCall, writer: RegistryWriter) -> object:
    """The answer leaves the schema out: a client would cache it in place of the form it sent."""
    given, chosen = call.given, call.given.placement
    if chosen.id is not None:  # ids are common to all subjects
        call.permissions.require_operator()
    normalize = given.flag("normalize")
    added = await writer.register(given.subject, call.proposal(), chosen, normalize=normalize)
    return {
        "id": added.id,
        "version": added.version,
        "guid": guid_text(call.reader.schema(added.id)),
    }


async def delete(call: RegistryCall, writer: RegistryWriter) -> object:
    return await writer.delete_subject(call.given.subject, permanent=call.given.flag("permanent"))


async def delete_version(call: RegistryCall, writer: RegistryWriter) -> object:
    given = call.given
    return await writer.delete_version(
        given.subject, given.version, permanent=given.flag("permanent")
    )


def _version(call: RegistryCall) -> SubjectVersion:
    given = call.given
    return call.reader.version(given.subject, given.version, deleted=given.flag("deleted"))


async def _histories(call: RegistryCall, deleted: bool) -> AsyncIterator[list[SubjectVersion]]:
    prefix = call.given.subject_prefix
    for subject in list(call.reader.state.subjects):
        await pause()
        wanted = subject.startswith(prefix) and call.permissions.may_read(subject)
        if wanted and (history := call.reader.history(subject, deleted=deleted)):
            yield history


async def _check(call: RegistryCall, earlier: list[SubjectVersion]) -> object:
    given = call.given
    schema = await call.reader.identify(given.subject, call.proposal(), given.flag("normalize"))
    reasons = await call.reader.incompatibilities(given.subject, schema, earlier)
    return {"is_compatible": not reasons} | ({"messages": reasons} if given.flag("verbose") else {})
