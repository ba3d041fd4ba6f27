"""AlterReplicaLogDirs, versions 1 and 2: moves replicas between this node's data directories."""

from collections.abc import Mapping

from tinybroker.ports.slices import Paced
from tinybroker.server.apis.logs import LogParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import AlterReplicaLogDirsRequest
from tinybroker_protocol.messages.alter_replica_log_dirs_response import (
    AlterReplicaLogDirPartitionResult,
    AlterReplicaLogDirsResponse,
    AlterReplicaLogDirTopicResult,
)


async def handle(
    parts: LogParts, context: RequestContext, request: AlterReplicaLogDirsRequest
) -> AlterReplicaLogDirsResponse:
    """Answers when the replicas have arrived. They are served all the while."""
    codes = {}
    async for (name, index), path in Paced(_destinations(request).items()):
        try:
            await _move(parts, name, index, path)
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


async def _move(parts: LogParts, name: str, index: int, path: str) -> None:
    topic = parts.metadata.image.topics.get(name)
    if topic is None or not 0 <= index < len(topic.partitions):
        raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    log = parts.store.get(topic.id, index)
    if log is None:
        # Kafka's reassignment tool asks again until the replica has been assigned here.
        raise KafkaError(ErrorCode.REPLICA_NOT_AVAILABLE)
    await parts.store.move(log, path)


def _response(codes: Mapping[tuple[str, int], ErrorCode]) -> AlterReplicaLogDirsResponse:
    results: dict[str, AlterReplicaLogDirTopicResult] = {}
    for (name, index), code in codes.items():
        result = results.setdefault(name, AlterReplicaLogDirTopicResult(topic_name=name))
        result.partitions.append(
            AlterReplicaLogDirPartitionResult(partition_index=index, error_code=code)
        )
    return AlterReplicaLogDirsResponse(results=list(results.values()))
