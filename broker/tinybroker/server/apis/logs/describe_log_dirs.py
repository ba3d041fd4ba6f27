"""DescribeLogDirs, versions 1 to 5."""

from tinybroker.config.setting import encodable
from tinybroker.ports.slices import Paced
from tinybroker.server.apis.logs import LogParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import DescribeLogDirsRequest
from tinybroker_protocol.messages.describe_log_dirs_response import (
    DescribeLogDirsPartition,
    DescribeLogDirsResponse,
    DescribeLogDirsResult,
    DescribeLogDirsTopic,
)


async def handle(
    parts: LogParts, context: RequestContext, request: DescribeLogDirsRequest
) -> DescribeLogDirsResponse:
    asked = {(topic.topic, index) for topic in request.topics or () for index in topic.partitions}
    response = DescribeLogDirsResponse()
    for directory in parts.store.describe():
        result = DescribeLogDirsResult(log_dir=encodable(directory.path))
        response.results.append(result)
        if directory.error is not None:
            result.error_code = ErrorCode.KAFKA_STORAGE_ERROR
            continue
        result.total_bytes, result.usable_bytes = directory.total_bytes, directory.usable_bytes
        topics: dict[str, list[DescribeLogDirsPartition]] = {}
        async for log in Paced(directory.logs):
            if request.topics is None or (log.topic, log.partition) in asked:
                topics.setdefault(log.topic, []).append(
                    DescribeLogDirsPartition(partition_index=log.partition, partition_size=log.size)
                )
        result.topics = [DescribeLogDirsTopic(name=n, partitions=p) for n, p in topics.items()]
    return response
