"""How each record changes an image."""

from collections.abc import Iterable
from typing import assert_never

from tinybroker.config.topic_names import collision_key
from tinybroker.metadata import records
from tinybroker.metadata.access import Acl, Credential
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.image import Image, Topic

# Part of the stored format: nodes that differed here would build different images.
REMEMBERED_TOPIC_NAMES = 1000


def replay(image: Image, batch: Iterable[records.Record], delta: Delta) -> None:
    """Apply records to `image`, and note in `delta` what they changed."""
    for record in batch:
        match record:
            case records.PartitionChange():
                _set_partition(image, record, delta)
            case records.TopicRecord():
                topic = Topic(record.name, record.topic_id, record.grows_to)
                assert topic.name not in image.topics
                image.topics[topic.name] = image.topics_by_id[topic.id] = topic
                key = collision_key(topic.name)
                image.lookalikes[key] = (*image.lookalikes.get(key, ()), topic.name)
            case records.RemoveTopicRecord():
                _remove_topic(image, image.topics_by_id[record.topic_id], delta)
            case records.ConfigRecord():
                _set_config(image, record, delta)
            case records.BrokerRecord():
                image.brokers[record.broker_id] = records.broker_of(record)
                delta.brokers = True
            case records.RemoveBrokerRecord():
                del image.brokers[record.broker_id]
                image.broker_configs.pop(str(record.broker_id), None)
                delta.brokers = True
            case records.LeavingRecord():
                _set_leaving(image, record, delta)
            case records.ProducerIdsRecord():
                image.next_producer_id = record.next_producer_id
            case records.FirstEpochRecord():
                _set_first_epoch(image, record.name, record.leader_epoch)
            case records.AclRecord():
                _set_acl(image, record, delta)
            case records.CredentialRecord():
                _set_credential(image, record)
            case _:
                assert_never(record)


def _set_partition(image: Image, record: records.PartitionChange, delta: Delta) -> None:
    topic_id, index, state = record
    partitions = image.topics_by_id[topic_id].partitions
    if index == len(partitions):
        partitions.append(state)
    else:
        image.preferred_counts[partitions[index].replicas[0]] -= 1
        partitions[index] = state
    image.preferred_counts[state.replicas[0]] += 1
    delta.partitions[topic_id, index] = None


def _remove_topic(image: Image, topic: Topic, delta: Delta) -> None:
    del image.topics[topic.name], image.topics_by_id[topic.id]
    key = collision_key(topic.name)
    if others := tuple(name for name in image.lookalikes.pop(key) if name != topic.name):
        image.lookalikes[key] = others
    for index, state in enumerate(topic.partitions):
        image.preferred_counts[state.replicas[0]] -= 1
        delta.partitions.pop((topic.id, index), None)
    delta.topic_configs.pop(topic.id, None)
    delta.removed_topics.append(topic)
    _set_first_epoch(image, topic.name, max(each.leader_epoch for each in topic.partitions) + 1)


def _set_first_epoch(image: Image, name: str, epoch: int) -> None:
    if not name:
        image.first_epoch_of_any = max(image.first_epoch_of_any, epoch)
        return
    image.first_epochs.pop(name, None)
    image.first_epochs[name] = epoch
    if len(image.first_epochs) > REMEMBERED_TOPIC_NAMES:
        _set_first_epoch(image, "", image.first_epochs.pop(next(iter(image.first_epochs))))


def _set_acl(image: Image, record: records.AclRecord, delta: Delta) -> None:
    acl = Acl._make(getattr(record, field) for field in Acl._fields)
    if record.removed:
        del image.acls[acl]
    else:
        image.acls[acl] = None
    delta.acls = True


def _set_credential(image: Image, record: records.CredentialRecord) -> None:
    held = image.credentials.setdefault(record.name, {})
    if record.iterations:
        held[record.mechanism] = Credential._make(getattr(record, f) for f in Credential._fields)
    else:
        del held[record.mechanism]
    if not held:
        del image.credentials[record.name]


def _set_leaving(image: Image, record: records.LeavingRecord, delta: Delta) -> None:
    if record.leaving:
        image.leaving[record.node_id] = None
    else:
        del image.leaving[record.node_id]
    delta.brokers = True


def _set_config(image: Image, record: records.ConfigRecord, delta: Delta) -> None:
    if record.resource_type == records.TOPIC_RESOURCE:
        topic = image.topics[record.resource_name]
        _set(topic.config, record)
        delta.topic_configs[topic.id] = None
        return
    if record.resource_type == records.BROKER_RESOURCE:
        resources = image.broker_configs
        delta.broker_configs = True
    else:
        assert record.resource_type == records.GROUP_RESOURCE
        resources = image.group_configs
    _set(resources.setdefault(record.resource_name, {}), record)
    if not resources[record.resource_name]:
        del resources[record.resource_name]


def _set(settings: dict[str, str], record: records.ConfigRecord) -> None:
    if record.value is None:
        settings.pop(record.name, None)
    else:
        settings[record.name] = record.value
