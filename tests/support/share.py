"""The requests of share groups, for our broker or for Kafka."""

from tests.support.configs import GROUP, SET, edit_request
from tinybroker_protocol.messages import alter_share_group_offsets_request as altering
from tinybroker_protocol.messages import delete_share_group_offsets_request as deleting
from tinybroker_protocol.messages import describe_share_group_offsets_request as describing
from tinybroker_protocol.messages import share_acknowledge_request as acknowledging
from tinybroker_protocol.messages import share_fetch_request as fetching
from tinybroker_protocol.messages.share_group_heartbeat_request import ShareGroupHeartbeatRequest

GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)
RECORD_LIMIT = 1
FINAL = -1


def heartbeat_request(group, member_id, epoch=0, names=None, **fields):
    return ShareGroupHeartbeatRequest(
        group_id=group,
        member_id=member_id,
        member_epoch=epoch,
        subscribed_topic_names=names,
        **fields,
    )


def settings_request(group, **settings):
    """`auto_offset_reset="earliest"` sets `share.auto.offset.reset`."""
    edits = [(f"share.{name.replace('_', '.')}", SET, str(v)) for name, v in settings.items()]
    return edit_request(GROUP, group, *edits)


def offsets_request(group, topic=None, indexes=None):
    topics = topic and [
        describing.DescribeShareGroupOffsetsRequestTopic(
            topic_name=topic.name, partitions=list(indexes or topic.partitions)
        )
    ]
    asked = describing.DescribeShareGroupOffsetsRequestGroup(group_id=group, topics=topics)
    return describing.DescribeShareGroupOffsetsRequest(groups=[asked])


def alter_request(group, topic, offsets):
    partitions = [
        altering.AlterShareGroupOffsetsRequestPartition(partition_index=index, start_offset=offset)
        for index, offset in offsets.items()
    ]
    asked = altering.AlterShareGroupOffsetsRequestTopic(
        topic_name=topic.name, partitions=partitions
    )
    return altering.AlterShareGroupOffsetsRequest(group_id=group, topics=[asked])


def delete_request(group, *topics):
    asked = [deleting.DeleteShareGroupOffsetsRequestTopic(topic_name=t.name) for t in topics]
    return deleting.DeleteShareGroupOffsetsRequest(group_id=group, topics=asked)


def assigned_in(response):
    """{topic id: partitions} of a heartbeat's response."""
    topics = response.assignment.topic_partitions if response.assignment else ()
    return {topic.topic_id: sorted(topic.partitions) for topic in topics}


def progress_in(response):
    """{partition: (start offset, lag)} of one group in one topic."""
    partitions = [each for topic in response.groups[0].topics for each in topic.partitions]
    return {each.partition_index: (each.start_offset, each.lag) for each in partitions}


def partitions_in(response):
    return [each for topic in response.responses for each in topic.partitions]


def acquired_in(response, index=0):
    """{offset: delivery count}."""
    return {
        offset: span.delivery_count
        for partition in partitions_in(response)
        if partition.partition_index == index
        for span in partition.acquired_records
        for offset in range(span.first_offset, span.last_offset + 1)
    }


class Session:
    """Makes a member's requests for one topic, each with the next epoch of its share session.

    An acknowledgement is (first offset, last offset, type, ...), and is for the first of `indexes`.
    """

    def __init__(self, group, member_id, topic, indexes=None):
        self.group, self.member_id, self.topic = group, member_id, topic
        self.indexes = list(topic.partitions if indexes is None else indexes)
        self.epoch = 0

    def fetch(self, *acknowledgements, epoch=None, **fields):
        partitions = [fetching.FetchPartition(partition_index=index) for index in self.indexes]
        if acknowledgements:
            partitions[0].acknowledgement_batches = _batches(fetching, acknowledgements)
        usual = {
            "topics": [fetching.FetchTopic(topic_id=self.topic.id, partitions=partitions)],
            "min_bytes": 1,
            "max_records": 500,
            "batch_size": 500,
        }
        return fetching.ShareFetchRequest(**self._header(epoch) | usual | fields)

    def acknowledge(self, *acknowledgements, epoch=None, **fields):
        partition = acknowledging.AcknowledgePartition(
            partition_index=self.indexes[0],
            acknowledgement_batches=_batches(acknowledging, acknowledgements),
        )
        topic = acknowledging.AcknowledgeTopic(topic_id=self.topic.id, partitions=[partition])
        usual = {"topics": [topic] if acknowledgements else []}
        return acknowledging.ShareAcknowledgeRequest(**self._header(epoch) | usual | fields)

    def _header(self, epoch):
        if epoch is None:
            epoch, self.epoch = self.epoch, self.epoch + 1
        return {"group_id": self.group, "member_id": self.member_id, "share_session_epoch": epoch}


def _batches(module, acknowledgements):
    return [
        module.AcknowledgementBatch(first_offset=first, last_offset=last, acknowledge_types=types)
        for first, last, *types in acknowledgements
    ]
