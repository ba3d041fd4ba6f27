"""A partition's leader asks the coordinator whether a producer's transaction includes it."""

from collections.abc import Awaitable, Callable

from tinybroker.coordinators.runtime.runtime import CoordinatorHost
from tinybroker.coordinators.runtime.topic import partition_for
from tinybroker.coordinators.transactions.leaders import CALL_TIMEOUT_MS, broker_pool
from tinybroker.coordinators.transactions.state import TOPIC
from tinybroker.rpc.channel import Unreachable
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.add_partitions_to_txn_request import (
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnTransaction,
)
from tinybroker_protocol.messages.add_partitions_to_txn_response import AddPartitionsToTxnResult

AskHere = Callable[[AddPartitionsToTxnTransaction], Awaitable[AddPartitionsToTxnResult]]

_PATIENCE_MS = 200
_RETRY_MS = 20
_PASSING = (
    ErrorCode.CONCURRENT_TRANSACTIONS,
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,  # the coordinator's metadata trails the leader's
)


class AddPartitionsToTxnManager:
    """Sends that question, as AddPartitionsToTxn, to whichever node is the coordinator."""

    def __init__(self, host: CoordinatorHost, ask_here: AskHere) -> None:
        self._clock = host.ports.clock
        self._metadata = host.metadata
        self._pool = broker_pool(host.dialer, host.metadata)
        self._ask_here = ask_here

    async def check(self, question: AddPartitionsToTxnTransaction) -> None:
        """About one partition. Whatever may pass with time ends in COORDINATOR_NOT_AVAILABLE."""
        deadline_ms = self._clock.monotonic_ms() + _PATIENCE_MS
        while (code := await self._ask(question)) in _PASSING:
            if self._clock.monotonic_ms() >= deadline_ms:
                message = f"asking its coordinator gave {code.name}"
                raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message)
            await self._metadata.changed.wait(_RETRY_MS)
        if code is ErrorCode.TRANSACTION_ABORTABLE:
            raise KafkaError(code, "the partition is not part of the producer's open transaction")
        if code is not ErrorCode.NONE:
            raise KafkaError(code)

    async def _ask(self, question: AddPartitionsToTxnTransaction) -> ErrorCode:
        topic = self._metadata.image.topics.get(TOPIC.name)
        if topic is None:
            return ErrorCode.COORDINATOR_NOT_AVAILABLE
        index = partition_for(question.transactional_id, len(topic.partitions))
        node_id = topic.partitions[index].leader
        if node_id == self._metadata.node_id:
            result = await self._ask_here(question)
        else:
            request = AddPartitionsToTxnRequest(transactions=[question])
            try:
                response = await self._pool.channel(node_id).call(request, CALL_TIMEOUT_MS)
            except Unreachable:
                return ErrorCode.COORDINATOR_NOT_AVAILABLE
            if response.error_code:
                return ErrorCode(response.error_code)
            (result,) = response.results_by_transaction
        return ErrorCode(result.topic_results[0].results_by_partition[0].partition_error_code)
