"""AlterReplicaLogDirs, versions 1 and 2: moves replicas between this node's data directories."""

from collections.abc import Mapping

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.alter_replica_log_dirs_request import AlterReplicaLogDirsRequest
from tinybroker_protocol.messages.alter_replica_log_dirs_response import (
    AlterReplicaLogDirPartitionResult,
    AlterReplicaLogDirsResponse,
    AlterReplicaLogDirTopicResult,
)


async def handle(call: Call, request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse:
    """Answers when the replicas have arrived. They are served all the while."""
    codes = {}
    for (name, index), path in _destinations(request).items():
        try:
            await _move(call, name, index, path)
            codes[name, index] = ErrorCode.NONE
        except KafkaError as error:
            codes[name, index] = error.code
    return _response(codes)


def refuse(
    request: AlterReplicaLogDirsRequest, version: int, error: KafkaError
) -> AlterReplicaLogDirsResponse:
    return _response(dict.fromkeys(_destinations(request), error.code))


def _destinations(request: AlterReplicaLogDirsRequest) -> dict[tuple[str, int], str]:
    return {
        (topic.name, index): directory.path
        for directory in request.dirs
        for topic in directory.topics
        for index in topic.partitions
    }


async def _move(call: Call, name: str, index: int, path: str) -> None:
    store = call.services.store
    topic = call.services.metadata.image.topics.get(name)
    if topic is None or not 0 <= index < len(topic.partitions):
        raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    log = store.get(topic.id, index)
    if log is None:
        # Kafka's reassignment tool asks again until the replica has been assigned here.
        raise KafkaError(ErrorCode.REPLICA_NOT_AVAILABLE)
    await store.move(log, path)


def _response(codes: Mapping[tuple[str, int], ErrorCode]) -> AlterReplicaLogDirsResponse:
    results: dict[str, AlterReplicaLogDirTopicResult] = {}
    for (name, index), code in codes.items():
        result = results.setdefault(name, AlterReplicaLogDirTopicResult(topic_name=name))
        result.partitions.append(
            AlterReplicaLogDirPartitionResult(partition_index=index, error_code=code)
        )
    return AlterReplicaLogDirsResponse(results=list(results.values()))
