"""AddPartitionsToTxn, versions 0 to 5. Producers send up to 3, and partitions' leaders the rest."""

from tinybroker.coordinators.transactions.coordinator import inclusion
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.apis.transactions.fencing import known_code
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.add_partitions_to_txn_request import (
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnTransaction,
)
from tinybroker_protocol.messages.add_partitions_to_txn_response import (
    AddPartitionsToTxnResponse,
    AddPartitionsToTxnResult,
)

_FIRST_WITH_FENCED = 2
_FIRST_BETWEEN_NODES = 4


async def handle(
    parts: TransactionParts, context: RequestContext, request: AddPartitionsToTxnRequest
) -> AddPartitionsToTxnResponse:
    transactions = parts.transactions
    if context.version >= _FIRST_BETWEEN_NODES:
        results = [await transactions.include(each) async for each in Paced(request.transactions)]
        return AddPartitionsToTxnResponse(results_by_transaction=results)
    return _for_producer(await transactions.include(_only(request), version=0), context.version)


def refuse(
    request: AddPartitionsToTxnRequest, version: int, error: KafkaError
) -> AddPartitionsToTxnResponse:
    if version >= _FIRST_BETWEEN_NODES:
        return AddPartitionsToTxnResponse(error_code=error.code)
    return _for_producer(inclusion(_only(request), error.code, {}), version)


def _only(request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnTransaction:
    return AddPartitionsToTxnTransaction(
        transactional_id=request.v3_and_below_transactional_id,
        producer_id=request.v3_and_below_producer_id,
        producer_epoch=request.v3_and_below_producer_epoch,
        topics=request.v3_and_below_topics,
    )


def _for_producer(result: AddPartitionsToTxnResult, version: int) -> AddPartitionsToTxnResponse:
    for topic in result.topic_results:
        for each in topic.results_by_partition:
            code = each.partition_error_code
            each.partition_error_code = known_code(code, version, _FIRST_WITH_FENCED)
    return AddPartitionsToTxnResponse(results_by_topic_v3_and_below=result.topic_results)
