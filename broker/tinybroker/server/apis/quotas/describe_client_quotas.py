"""DescribeClientQuotas, versions 0 and 1: the quotas that are stored, not those in force."""

from collections.abc import Mapping, Sequence

from tinybroker.config.setting import quote
from tinybroker.metadata.quotas import CLIENT_ID, IP, USER
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.quotas import QuotaParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.describe_client_quotas_request import (
    ComponentData,
    DescribeClientQuotasRequest,
)
from tinybroker_protocol.messages.describe_client_quotas_response import (
    DescribeClientQuotasResponse,
    EntityData,
    EntryData,
    ValueData,
)

_EXACT, _DEFAULT, _ANY = range(3)


async def handle(
    parts: QuotaParts, context: RequestContext, request: DescribeClientQuotasRequest
) -> DescribeClientQuotasResponse:
    _check(request.components)
    entries = []
    async for entity, held in Paced(parts.metadata.image.quotas.items()):
        if held and _matches(request, names := entity.parts):
            entry = EntryData(
                entity=[EntityData(entity_type=k, entity_name=n) for k, n in names.items()],
                values=[ValueData(key=name, value=value) for name, value in held.items()],
            )
            entries.append(entry)
    return DescribeClientQuotasResponse(entries=entries)


def refuse(request: object, version: int, error: KafkaError) -> DescribeClientQuotasResponse:
    return DescribeClientQuotasResponse(
        error_code=error.code, error_message=error.message, entries=None
    )


def _matches(request: DescribeClientQuotasRequest, names: Mapping[str, str | None]) -> bool:
    if request.strict and len(names) != len(request.components):
        return False
    return all(
        each.entity_type in names
        and (each.match_type == _ANY or each.match == names[each.entity_type])
        for each in request.components
    )


def _check(components: Sequence[ComponentData]) -> None:
    seen: set[str] = set()
    for each in components:
        kind = each.entity_type
        if not kind or kind in seen:
            raise _invalid("Each component of a filter needs an entity type of its own.")
        if kind not in (USER, CLIENT_ID, IP):
            message = f"An entity's type is {USER}, {CLIENT_ID} or {IP}, not {quote(kind)}."
            raise KafkaError(ErrorCode.UNSUPPORTED_VERSION, message)
        if each.match_type not in (_EXACT, _DEFAULT, _ANY):
            raise _invalid(f"There is no match type {each.match_type}.")
        if (each.match is not None) != (each.match_type == _EXACT):
            raise _invalid("An exact match needs a name, and no other match takes one.")
        seen.add(kind)
    if IP in seen and len(seen) > 1:
        raise _invalid("A filter for IP addresses cannot also have users or client ids.")


def _invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_REQUEST, message)
