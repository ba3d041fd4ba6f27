"""Guards for the offsets of share groups."""

from tinybroker.config.acl_terms import ResourceType
from tinybroker.server.apis.guards.check import Check
from tinybroker.server.apis.needs import Need
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.messages import alter_share_group_offsets_response as altered
from tinybroker_protocol.messages import delete_share_group_offsets_response as deleted
from tinybroker_protocol.messages import describe_share_group_offsets_response as described

_TOPIC = ResourceType.TOPIC


def describe_offsets(check: Check, need: Need) -> None:
    """A topic that was asked for is refused, and any other left out."""

    def hide(response: described.DescribeShareGroupOffsetsResponse) -> None:
        # The handler answers in the order of the request, and refused groups come after.
        for asked, group in zip(check.request.groups, response.groups, strict=False):
            if asked.topics is None:
                group.topics = [t for t in group.topics if check.access.sees_topic(t.topic_name)]
            for topic in group.topics:
                if error := check.denial(need.operation, _TOPIC, topic.topic_name):
                    topic.topic_id = ZERO_UUID
                    topic.partitions = [
                        described.DescribeShareGroupOffsetsResponsePartition(
                            partition_index=each.partition_index,
                            start_offset=-1,
                            error_code=error.code,
                            error_message=error.message,
                        )
                        for each in topic.partitions
                    ]

    check.afterwards.append(hide)


def change_offsets(check: Check, need: Need) -> None:
    """Topics that the client may not read are refused beside the others."""
    judged = [(t, check.denial(need.operation, _TOPIC, t.topic_name)) for t in check.request.topics]
    check.request.topics = [topic for topic, error in judged if error is None]

    def add(
        response: altered.AlterShareGroupOffsetsResponse | deleted.DeleteShareGroupOffsetsResponse,
    ) -> None:
        for topic, error in judged:
            if error is None or response.error_code:
                continue
            if isinstance(response, deleted.DeleteShareGroupOffsetsResponse):
                response.responses.append(
                    deleted.DeleteShareGroupOffsetsResponseTopic(
                        topic_name=topic.topic_name,
                        error_code=error.code,
                        error_message=error.message,
                    )
                )
                continue
            partitions = [
                altered.AlterShareGroupOffsetsResponsePartition(
                    partition_index=each.partition_index,
                    error_code=error.code,
                    error_message=error.message,
                )
                for each in topic.partitions
            ]
            response.responses.append(
                altered.AlterShareGroupOffsetsResponseTopic(
                    topic_name=topic.topic_name, partitions=partitions
                )
            )

    check.afterwards.append(add)
