"""WriteTxnMarkers, versions 1 and 2: from a coordinator, or an operator who aborts by hand."""

import asyncio

from tinybroker.coordinators.registry import is_internal
from tinybroker.coordinators.runtime.shard import marker_batch
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.ports.disk import Buffer
from tinybroker.ports.slices import TimeAccount, pause
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.apis.transactions import MarkerParts, TransactionParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.write_txn_markers_request import (
    WritableTxnMarker,
    WriteTxnMarkersRequest,
)
from tinybroker_protocol.messages.write_txn_markers_response import (
    WritableTxnMarkerPartitionResult,
    WritableTxnMarkerResult,
    WritableTxnMarkerTopicResult,
    WriteTxnMarkersResponse,
)

_COMMIT_TIMEOUT_MS = 5000
_GROUP_ERRORS = (
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_COORDINATOR,
)


async def handle(
    parts: TransactionParts, context: RequestContext, request: WriteTxnMarkersRequest
) -> WriteTxnMarkersResponse:
    account = context.connection.account
    results = [await write_marker(parts.markers, marker, account) for marker in request.markers]
    return WriteTxnMarkersResponse(markers=results)


refuse = refusal(markers="markers", topics="topics", partition_indexes="partitions")


async def write_marker(
    parts: MarkerParts, marker: WritableTxnMarker, account: TimeAccount | None = None
) -> WritableTxnMarkerResult:
    """Write to all its partitions at once, and answer when each is committed or has failed."""
    # Even a node's markers take their turn, since there may be thousands of them at once.
    account = TimeAccount() if account is None or account.is_node else account
    return await parts.tasks.spawn_sliced(_write_to_all(parts, marker, account), account)


async def write_marker_to(
    parts: MarkerParts, marker: WritableTxnMarker, topic: str, index: int
) -> None:
    """Write to one partition, whichever the marker names, and wait until that is committed."""
    leader = parts.replicas.leader(topic, index)
    if topic == parts.groups.TOPIC.name:
        _check(marker)
        await parts.groups.complete_transaction(index, marker)
    elif not is_internal(topic):  # the others take no transactional writes
        await _append(leader, marker, marker_batch(marker, parts.clock.wall_ms()))


async def _write_to_all(
    parts: MarkerParts, marker: WritableTxnMarker, account: TimeAccount
) -> WritableTxnMarkerResult:
    """Users' partitions share one batch, and need no task of their own."""
    result = WritableTxnMarkerResult(producer_id=marker.producer_id)
    batch = marker_batch(marker, parts.clock.wall_ms())
    waits: list[tuple[WritableTxnMarkerPartitionResult, asyncio.Future[None]]] = []
    for topic in marker.topics:
        outcomes: list[WritableTxnMarkerPartitionResult] = []
        result.topics.append(WritableTxnMarkerTopicResult(name=topic.name, partitions=outcomes))
        for index in topic.partition_indexes:
            outcomes.append(outcome := WritableTxnMarkerPartitionResult(partition_index=index))
            if is_internal(topic.name):
                write = _write_to_coordinator(parts, marker, topic.name, outcome)
                waits.append((outcome, parts.tasks.spawn_sliced(write, account)))
            else:
                try:
                    leader = parts.replicas.leader(topic.name, index)
                    waits.append((outcome, _append(leader, marker, batch)))
                except KafkaError as error:
                    outcome.error_code = error.code
            await pause()
    for outcome, wait in waits:
        try:
            await wait
        except KafkaError as error:
            outcome.error_code = error.code
    return result


async def _write_to_coordinator(
    parts: MarkerParts,
    marker: WritableTxnMarker,
    topic: str,
    outcome: WritableTxnMarkerPartitionResult,
) -> None:
    try:
        await write_marker_to(parts, marker, topic, outcome.partition_index)
    except KafkaError as error:
        moved = error.code in _GROUP_ERRORS
        outcome.error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER if moved else error.code


def _append(
    leader: LeaderPartition, marker: WritableTxnMarker, batch: Buffer
) -> "asyncio.Future[None]":
    _check(marker)
    end_offset = leader.write(batch, transaction_version=marker.transaction_version)
    return leader.committed(end_offset, _COMMIT_TIMEOUT_MS)


def _check(marker: WritableTxnMarker) -> None:
    if marker.producer_id < 0 or marker.producer_epoch < 0:
        raise KafkaError(ErrorCode.INVALID_REQUEST)
