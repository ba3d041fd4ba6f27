"""DescribeTransactions, version 0."""

from tinybroker.handlers.call import Call
from tinybroker.transactions.state import by_topic
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.describe_transactions_request import DescribeTransactionsRequest
from tinybroker_protocol.messages.describe_transactions_response import (
    DescribeTransactionsResponse,
    TopicData,
    TransactionState,
)


async def handle(call: Call, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse:
    states = [await _describe(call, name) for name in request.transactional_ids]
    return DescribeTransactionsResponse(transaction_states=states)


def refuse(
    request: DescribeTransactionsRequest, version: int, error: KafkaError
) -> DescribeTransactionsResponse:
    states = [_failed(name, error) for name in request.transactional_ids]
    return DescribeTransactionsResponse(transaction_states=states)


async def _describe(call: Call, name: str) -> TransactionState:
    try:
        transaction = await call.services.transactions.describe(name)
    except KafkaError as error:
        return _failed(name, error)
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


def _failed(name: str, error: KafkaError) -> TransactionState:
    return TransactionState(transactional_id=name, error_code=error.code)
