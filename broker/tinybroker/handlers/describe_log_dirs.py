"""DescribeLogDirs, versions 1 to 5."""

from tinybroker.handlers.call import Call
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.describe_log_dirs_request import DescribeLogDirsRequest
from tinybroker_protocol.messages.describe_log_dirs_response import (
    DescribeLogDirsPartition,
    DescribeLogDirsResponse,
    DescribeLogDirsResult,
    DescribeLogDirsTopic,
)


def handle(call: Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse:
    asked = {(topic.topic, index) for topic in request.topics or () for index in topic.partitions}
    response = DescribeLogDirsResponse()
    for directory in call.services.store.describe():
        result = DescribeLogDirsResult(log_dir=directory.path)
        response.results.append(result)
        if directory.error is not None:
            result.error_code = ErrorCode.KAFKA_STORAGE_ERROR
            continue
        result.total_bytes, result.usable_bytes = directory.total_bytes, directory.usable_bytes
        topics: dict[str, list[DescribeLogDirsPartition]] = {}
        for log in directory.logs:
            if request.topics is None or (log.topic, log.index) in asked:
                topics.setdefault(log.topic, []).append(
                    DescribeLogDirsPartition(partition_index=log.index, partition_size=log.size)
                )
        result.topics = [DescribeLogDirsTopic(name=n, partitions=p) for n, p in topics.items()]
    return response


def refuse(
    request: DescribeLogDirsRequest, version: int, error: KafkaError
) -> DescribeLogDirsResponse:
    return DescribeLogDirsResponse(error_code=error.code)
