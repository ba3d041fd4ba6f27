"""Share groups: how far each has got, and its settings. `groups` does the rest."""

from collections.abc import Mapping
from typing import NamedTuple

from tinybroker.client import configs
from tinybroker.client.groups import TopicPartition
from tinybroker.client.session import ClientSession
from tinybroker.config.description import ConfigSource, Resource
from tinybroker.errors import check
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.alter_share_group_offsets_request import (
    AlterShareGroupOffsetsRequest,
    AlterShareGroupOffsetsRequestPartition,
    AlterShareGroupOffsetsRequestTopic,
)
from tinybroker_protocol.messages.describe_share_group_offsets_request import (
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequestGroup,
)


class ShareProgress(NamedTuple):
    """All before `start` is done with. `lag` is how many offsets after it are not.

    `start` is None until a member has fetched, and `lag` also while the partition has no leader.
    """

    start: int | None
    lag: int | None


def progress(session: ClientSession, group: str) -> dict[TopicPartition, ShareProgress]:
    """For each partition that the group has ever subscribed to."""
    what = f"read the offsets of share group {group!r}"
    asked = DescribeShareGroupOffsetsRequestGroup(group_id=group, topics=None)

    def attempt() -> dict[TopicPartition, ShareProgress]:
        _, address = session.coordinator(group)
        (answer,) = session.call(DescribeShareGroupOffsetsRequest(groups=[asked]), address).groups
        check(answer.error_code, what, answer.error_message)
        found = {}
        for topic in answer.topics:
            for each in topic.partitions:
                check(each.error_code, what, each.error_message)
                known = (None if n < 0 else n for n in (each.start_offset, each.lag))
                found[topic.topic_name, each.partition_index] = ShareProgress(*known)
        return dict(sorted(found.items()))

    return session.retry(what, attempt)


def start_offsets(session: ClientSession, group: str) -> dict[TopicPartition, int]:
    found = progress(session, group)
    return {where: each.start for where, each in found.items() if each.start is not None}


def start_at(session: ClientSession, group: str, offsets: Mapping[TopicPartition, int]) -> None:
    """For a share group without members. One that does not exist is created."""
    what = f"set the offsets of share group {group!r}"
    by_topic: dict[str, list[AlterShareGroupOffsetsRequestPartition]] = {}
    for (topic, index), offset in offsets.items():
        by_topic.setdefault(topic, []).append(
            AlterShareGroupOffsetsRequestPartition(partition_index=index, start_offset=offset)
        )
    topics = [
        AlterShareGroupOffsetsRequestTopic(topic_name=n, partitions=p) for n, p in by_topic.items()
    ]

    def attempt() -> None:
        _, address = session.coordinator(group)
        answer = session.call(AlterShareGroupOffsetsRequest(group_id=group, topics=topics), address)
        is_active = answer.error_code == ErrorCode.NON_EMPTY_GROUP
        check(
            answer.error_code,
            what,
            "stop its consumers first" if is_active else answer.error_message,
        )
        for topic in answer.responses:
            for each in topic.partitions:
                check(each.error_code, what, each.error_message)

    session.retry(what, attempt)


def overrides(session: ClientSession, group: str) -> dict[str, str]:
    """The `share.*` settings that the group has of its own."""
    found = configs.describe(session, group, kind=Resource.GROUP)
    return {
        each.name: each.value or ""
        for each in sorted(found, key=lambda each: each.name)
        if each.config_source == ConfigSource.GROUP and each.name.startswith("share.")
    }
