"""Setting and deleting client quotas."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from tinybroker.config.setting import LONG_MAX, quote
from tinybroker.controller.operation import ControllerContext, ControllerSteps, in_batches
from tinybroker.metadata import quotas
from tinybroker.metadata.quotas import ABSENT, CLIENT_ID, IP, QUOTA_NAMES, USER, QuotaEntity
from tinybroker.metadata.records import Record, quota_record
from tinybroker_protocol.errors import ErrorCode, KafkaError, reported_in
from tinybroker_protocol.messages import alter_client_quotas_request as asked
from tinybroker_protocol.messages.alter_client_quotas_response import (
    AlterClientQuotasResponse,
    EntityData,
    EntryData,
)

MAX_ENTITIES = 10_000
_MAX_NAME_LENGTH = 1024

_Parts = frozenset[tuple[str, str | None]]


def alter_client_quotas(
    context: ControllerContext, request: asked.AlterClientQuotasRequest
) -> ControllerSteps[AlterClientQuotasResponse]:
    """Each entity is changed as a whole, or not at all."""
    mentions: Counter[_Parts] = Counter()
    for some in in_batches(request.entries):
        mentions.update(map(_parts, some))
        yield ()
    results = {}
    for some in in_batches(request.entries):
        stored = context.image.quotas
        room = MAX_ENTITIES - len(stored)
        records: list[Record] = []
        for entry in some:
            result = results[_parts(entry)] = result_for(entry)
            with reported_in(result):
                if mentions[_parts(entry)] > 1:
                    raise _invalid("Each entity may appear only once.")
                entity = _entity(entry.entity)
                held = stored.get(entity, {})
                changes = {k: v for k, v in _values(entry.ops).items() if v != held.get(k)}
                is_new = bool(changes) and not held
                if is_new and room <= 0:
                    message = f"At most {MAX_ENTITIES} entities can have quotas."
                    raise KafkaError(ErrorCode.POLICY_VIOLATION, message)
                room -= is_new
                records += [quota_record(entity, name, value) for name, value in changes.items()]
        yield () if request.validate_only else records
    return AlterClientQuotasResponse(entries=list(results.values()))


def result_for(entry: asked.EntryData) -> EntryData:
    """A success. Clients match it to what they asked by its entity."""
    entity = [
        EntityData(entity_type=p.entity_type, entity_name=p.entity_name) for p in entry.entity
    ]
    return EntryData(entity=entity, error_message=None)


def _parts(entry: asked.EntryData) -> _Parts:
    return frozenset((part.entity_type, part.entity_name) for part in entry.entity)


def _entity(parts: Sequence[asked.EntityData]) -> QuotaEntity:
    names = {part.entity_type: part.entity_name for part in parts}
    if not names or len(names) < len(parts):
        raise _invalid("An entity names a user, a client id, or one of each.")
    for kind, name in names.items():
        if kind == IP:
            raise _invalid("Quotas for IP addresses are not supported: see max.connections.per.ip.")
        if kind not in (USER, CLIENT_ID):
            raise _invalid(f"An entity's type is {USER} or {CLIENT_ID}, not {quote(kind)}.")
        if name is not None and not 0 < len(name) <= _MAX_NAME_LENGTH:
            raise _invalid(f"The name of a {kind} has 1 to {_MAX_NAME_LENGTH} characters.")
    return QuotaEntity(names.get(USER, ABSENT), names.get(CLIENT_ID, ABSENT))


def _values(operations: Iterable[asked.OpData]) -> dict[str, float | None]:
    values: dict[str, float | None] = {}
    for each in operations:
        if each.key in values:
            raise _invalid(f"The quota {quote(each.key)} appears more than once.")
        if not each.remove:
            _check(each.key, each.value)
        values[each.key] = None if each.remove else each.value
    return values


def _check(name: str, value: float) -> None:
    if name not in QUOTA_NAMES:
        raise _invalid(f"The quotas here are {', '.join(QUOTA_NAMES)}, and not {quote(name)}.")
    if not 0 < value < math.inf:
        raise _invalid(f"{name} must be greater than 0, not {value}.")
    if name != quotas.REQUEST_PERCENTAGE and (value % 1 or value > float(LONG_MAX)):
        raise _invalid(f"{name} must be a whole number of up to 63 bits, not {value}.")


def _invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_REQUEST, message)
