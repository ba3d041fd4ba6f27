"""WriteTxnMarkers, versions 1 and 2: from a coordinator, or an operator who aborts by hand."""

from tinybroker.config.topic_names import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from tinybroker.handlers.call import Call
from tinybroker.handlers.services import Services
from tinybroker_protocol import records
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


async def handle(call: Call, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse:
    results = [await write_marker(call.services, marker) for marker in request.markers]
    return WriteTxnMarkersResponse(markers=results)


def refuse(
    request: WriteTxnMarkersRequest, version: int, error: KafkaError
) -> WriteTxnMarkersResponse:
    return WriteTxnMarkersResponse(
        markers=[
            _result(marker, [[error.code] * len(each.partition_indexes) for each in marker.topics])
            for marker in request.markers
        ]
    )


async def write_marker(services: Services, marker: WritableTxnMarker) -> WritableTxnMarkerResult:
    """Write to all its partitions at once, and answer when each is committed or has failed."""
    spawn = services.tasks.spawn
    writes = [
        [spawn(_outcome(services, marker, topic.name, index)) for index in topic.partition_indexes]
        for topic in marker.topics
    ]
    return _result(marker, [[await write for write in row] for row in writes])


async def _outcome(
    services: Services, marker: WritableTxnMarker, topic: str, index: int
) -> ErrorCode:
    try:
        await _write(services, marker, topic, index)
    except KafkaError as error:
        return ErrorCode.NOT_LEADER_OR_FOLLOWER if error.code in _GROUP_ERRORS else error.code
    return ErrorCode.NONE


async def _write(services: Services, marker: WritableTxnMarker, topic: str, index: int) -> None:
    leader = services.replicas.leader(topic, index)
    if topic == TRANSACTIONS_TOPIC:
        return  # it takes no transactional writes, and only its coordinator may append to it
    if marker.producer_id < 0 or marker.producer_epoch < 0:
        raise KafkaError(ErrorCode.INVALID_REQUEST)
    if topic == OFFSETS_TOPIC:
        await services.groups.complete_transaction(
            index,
            marker.producer_id,
            marker.producer_epoch,
            marker.coordinator_epoch,
            marker.transaction_result,
            marker.transaction_version,
        )
        return
    batch = records.build_marker(
        producer_id=marker.producer_id,
        producer_epoch=marker.producer_epoch,
        committed=marker.transaction_result,
        coordinator_epoch=marker.coordinator_epoch,
        timestamp=services.ports.clock.wall_ms(),
    )
    end_offset = leader.write(batch, transaction_version=marker.transaction_version)
    await leader.committed(end_offset, _COMMIT_TIMEOUT_MS)


def _result(marker: WritableTxnMarker, codes: list[list[ErrorCode]]) -> WritableTxnMarkerResult:
    return WritableTxnMarkerResult(
        producer_id=marker.producer_id,
        topics=[
            WritableTxnMarkerTopicResult(
                name=topic.name,
                partitions=[
                    WritableTxnMarkerPartitionResult(partition_index=index, error_code=code)
                    for index, code in zip(topic.partition_indexes, row, strict=True)
                ],
            )
            for topic, row in zip(marker.topics, codes, strict=True)
        ],
    )
