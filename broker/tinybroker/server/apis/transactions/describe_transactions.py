"""DescribeTransactions, version 0."""

from tinybroker.coordinators.transactions.state import by_topic
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import DescribeTransactionsRequest
from tinybroker_protocol.messages.describe_transactions_response import (
    DescribeTransactionsResponse,
    TopicData,
    TransactionState,
)


async def handle(
    parts: TransactionParts, context: RequestContext, request: DescribeTransactionsRequest
) -> DescribeTransactionsResponse:
    states = [await _describe(parts, name) async for name in Paced(request.transactional_ids)]
    return DescribeTransactionsResponse(transaction_states=states)


refuse = refusal(transactional_ids="transaction_states")


async def _describe(parts: TransactionParts, name: str) -> TransactionState:
    try:
        transaction = await parts.transactions.describe(name)
    except KafkaError as error:
        return TransactionState(transactional_id=name, error_code=error.code)
    return TransactionState(
        transactional_id=name,
        transaction_state=transaction.status.title,
        transaction_timeout_ms=transaction.timeout_ms,
        transaction_start_time_ms=transaction.started_ms,
        producer_id=transaction.producer.id,
        producer_epoch=transaction.producer.epoch,
        topics=[
            TopicData(topic=topic, partitions=indexes)
            for topic, indexes in by_topic(transaction.partitions).items()
        ],
    )
