"""AlterClientQuotas, versions 0 and 1. A change is in force on every node by the answer."""

from tinybroker.controller.admin.quotas import result_for
from tinybroker.metadata.quotas import QUOTAS_FORMAT_LEVEL
from tinybroker.server.apis.quotas import QuotaParts
from tinybroker.server.apis.upgrades import require_format_level
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import AlterClientQuotasRequest, AlterClientQuotasResponse


async def handle(
    parts: QuotaParts, context: RequestContext, request: AlterClientQuotasRequest
) -> AlterClientQuotasResponse:
    metadata = parts.metadata
    if not metadata.image.quotas:  # or else every node has had to read one
        await require_format_level(
            QUOTAS_FORMAT_LEVEL, "quotas", metadata, parts.quorum, parts.dialer
        )
    timeout_ms = metadata.broker_config().request_timeout_ms
    return await parts.controller.administer(request, timeout_ms, context.version)


def refuse(
    request: AlterClientQuotasRequest, version: int, error: KafkaError
) -> AlterClientQuotasResponse:
    results = [result_for(entry) for entry in request.entries]
    for result in results:
        result.error_code, result.error_message = error.code, error.message
    return AlterClientQuotasResponse(entries=results)
