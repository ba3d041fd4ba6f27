"""ListTransactions, versions 0 to 2: the transactional ids that this node coordinates."""

from tinybroker.handlers.call import Call
from tinybroker.transactions.state import Status
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.list_transactions_request import ListTransactionsRequest
from tinybroker_protocol.messages.list_transactions_response import (
    ListTransactionsResponse,
    TransactionState,
)

# Kafka never lists an id in the last of these, but takes it as a filter.
_STATES = {*(status.title for status in Status), "PrepareEpochFence"}


async def handle(call: Call, request: ListTransactionsRequest) -> ListTransactionsResponse:
    states, producer_ids = dict.fromkeys(request.state_filters), set(request.producer_id_filters)
    age_ms, duration_ms = call.services.ports.clock.age_ms, request.duration_filter
    transactions = await call.services.transactions.list_all()
    names = [
        name
        for name, each in transactions.items()
        if (not states or each.status.title in states)
        and (not producer_ids or each.producer.id in producer_ids)
        and (duration_ms < 0 or age_ms(each.started_ms) > duration_ms)
    ]
    if request.transactional_id_pattern:
        names = await call.services.groups.patterns.among(request.transactional_id_pattern, names)
    return ListTransactionsResponse(
        unknown_state_filters=[state for state in states if state not in _STATES],
        transaction_states=[
            TransactionState(
                transactional_id=name,
                producer_id=transactions[name].producer.id,
                transaction_state=transactions[name].status.title,
            )
            for name in names
        ],
    )


def refuse(
    request: ListTransactionsRequest, version: int, error: KafkaError
) -> ListTransactionsResponse:
    return ListTransactionsResponse(error_code=error.code)
