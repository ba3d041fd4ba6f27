"""How each record changes an image."""

from collections.abc import Iterable
from typing import assert_never

from tinybroker.metadata import records
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.image import Image, Topic

# Part of the stored format: nodes that differed here would build different images.
REMEMBERED_TOPIC_NAMES = 1000


def replay(image: Image, batch: Iterable[records.Record], delta: Delta) -> None:
    """Apply records to `image`, and note in `delta` what they changed."""
    for record in batch:
        match record:
            case records.PartitionRecord():
                _set_partition(image, record, delta)
            case records.TopicRecord():
                topic = Topic(record.name, record.topic_id, record.grows_to)
                assert topic.name not in image.topics
                image.topics[topic.name] = image.topics_by_id[topic.id] = topic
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
            case _:
                assert_never(record)


def _set_partition(image: Image, record: records.PartitionRecord, delta: Delta) -> None:
    partitions = image.topics_by_id[record.topic_id].partitions
    state = records.state_of(record)
    if record.index == len(partitions):
        partitions.append(state)
    else:
        image.preferred_counts[partitions[record.index].replicas[0]] -= 1
        partitions[record.index] = state
    image.preferred_counts[state.replicas[0]] += 1
    delta.partitions[record.topic_id, record.index] = None


def _remove_topic(image: Image, topic: Topic, delta: Delta) -> None:
    del image.topics[topic.name], image.topics_by_id[topic.id]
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
