"""What a node's metadata holds, with the part of its log that it has not applied yet."""

from collections.abc import Iterator

from tinybroker.config.description import Resource
from tinybroker.controller.raft.metadata_log import MetadataLog
from tinybroker.coordinators import registry
from tinybroker.metadata import records
from tinybroker.metadata.image import MetadataImage
from tinybroker_protocol import messages

_OF_USERS = (
    messages.AclRecord,
    messages.ConfigRecord,
    messages.CredentialRecord,
    messages.ClientQuotaRecord,
)


def holds_user_data(image: MetadataImage, log: MetadataLog) -> bool:
    if image.acls or image.credentials or image.broker_configs or image.group_configs:
        return True
    if image.quotas or any(map(registry.holds_user_data, image.topics)):
        return True
    return any(map(_is_a_users, _unapplied(image, log)))


def topic_ids(image: MetadataImage, log: MetadataLog) -> Iterator[bytes]:
    yield from image.topics_by_id
    for record in _unapplied(image, log):
        if isinstance(record, messages.TopicRecord):
            yield record.topic_id


def _is_a_users(record: records.Record) -> bool:
    if isinstance(record, messages.TopicRecord):
        return registry.holds_user_data(record.name)
    if isinstance(record, messages.ConfigRecord) and record.resource_type == Resource.TOPIC:
        return False  # its topic counts, or does not
    return isinstance(record, _OF_USERS)


def _unapplied(image: MetadataImage, log: MetadataLog) -> Iterator[records.Record]:
    for values, _ in log.batches(max(image.offset, log.state.start_offset), log.state.end_offset):
        yield from map(records.decode, values)
