"""ListTransactions, versions 0 to 2: the transactional ids that this node coordinates."""

from tinybroker.coordinators.transactions.state import Status
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.transactions import TransactionParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.messages import ListTransactionsRequest
from tinybroker_protocol.messages.list_transactions_response import (
    ListTransactionsResponse,
    TransactionState,
)

# Kafka never lists an id in the last of these, but takes it as a filter.
_STATES = {*(status.title for status in Status), "PrepareEpochFence"}


async def handle(
    parts: TransactionParts, context: RequestContext, request: ListTransactionsRequest
) -> ListTransactionsResponse:
    states, producer_ids = dict.fromkeys(request.state_filters), set(request.producer_id_filters)
    age_ms, duration_ms = parts.clock.age_ms, request.duration_filter
    transactions = await parts.transactions.list_all()
    names = [
        name
        async for name, each in Paced(transactions.items())
        if (not states or each.status.title in states)
        and (not producer_ids or each.producer.id in producer_ids)
        and (duration_ms < 0 or age_ms(each.started_ms) > duration_ms)
    ]
    if request.transactional_id_pattern:
        names = await parts.groups.patterns.among(request.transactional_id_pattern, names)
    return ListTransactionsResponse(
        unknown_state_filters=[state for state in states if state not in _STATES],
        transaction_states=[
            TransactionState(
                transactional_id=name,
                producer_id=transactions[name].producer.id,
                transaction_state=transactions[name].status.title,
            )
            async for name in Paced(names)
        ],
    )
