"""How each record changes an image, and the fewest records that rebuild one."""

from collections.abc import Iterable, Iterator, Mapping
from typing import assert_never

from tinybroker.config.description import Resource
from tinybroker.config.topic_names import collision_key
from tinybroker.metadata import records
from tinybroker.metadata.delta import MetadataDelta
from tinybroker.metadata.image import Acl, Credential, MetadataImage, TopicImage
from tinybroker.metadata.quotas import QuotaEntity
from tinybroker_protocol import messages

# Part of the stored format: nodes that differed here would build different images.
REMEMBERED_TOPIC_NAMES = 1000


def replay(image: MetadataImage, batch: Iterable[records.Record], delta: MetadataDelta) -> None:
    """Apply records to `image`, and note in `delta` what they changed."""
    for record in batch:
        match record:
            case records.PartitionChange():
                _set_partition(image, record, delta)
            case messages.TopicRecord():
                topic = TopicImage(record.name, record.topic_id, record.grows_to)
                assert topic.name not in image.topics
                image.topics[topic.name] = image.topics_by_id[topic.id] = topic
                key = collision_key(topic.name)
                image.lookalikes[key] = (*image.lookalikes.get(key, ()), topic.name)
            case messages.RemoveTopicRecord():
                _remove_topic(image, image.topics_by_id[record.topic_id], delta)
            case messages.ConfigRecord():
                _set_config(image, record, delta)
            case messages.BrokerRecord():
                image.brokers[record.broker_id] = records.broker_of(record)
                delta.brokers = True
            case messages.RemoveBrokerRecord():
                del image.brokers[record.broker_id]
                image.broker_configs.pop(str(record.broker_id), None)
                delta.brokers = True
            case messages.LeavingRecord():
                _set_leaving(image, record, delta)
            case messages.ProducerIdsRecord():
                image.next_producer_id = record.next_producer_id
            case messages.FirstEpochRecord():
                _set_first_epoch(image, record.name, record.leader_epoch)
            case messages.AclRecord():
                _set_acl(image, record, delta)
            case messages.CredentialRecord():
                _set_credential(image, record)
            case messages.ClientQuotaRecord():
                _set_quota(image, record)
            case _:
                assert_never(record)


def _set_partition(
    image: MetadataImage, record: records.PartitionChange, delta: MetadataDelta
) -> None:
    topic_id, index, state = record
    partitions = image.topics_by_id[topic_id].partitions
    if index == len(partitions):
        partitions.append(state)
    else:
        image.preferred_counts[partitions[index].replicas[0]] -= 1
        partitions[index] = state
    image.preferred_counts[state.replicas[0]] += 1
    delta.partitions[topic_id, index] = None


def _remove_topic(image: MetadataImage, topic: TopicImage, delta: MetadataDelta) -> None:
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


def _set_first_epoch(image: MetadataImage, name: str, epoch: int) -> None:
    if not name:
        image.first_epoch_of_any = max(image.first_epoch_of_any, epoch)
        return
    image.first_epochs.pop(name, None)
    image.first_epochs[name] = epoch
    if len(image.first_epochs) > REMEMBERED_TOPIC_NAMES:
        _set_first_epoch(image, "", image.first_epochs.pop(next(iter(image.first_epochs))))


def _set_acl(image: MetadataImage, record: messages.AclRecord, delta: MetadataDelta) -> None:
    acl = Acl._make(getattr(record, field) for field in Acl._fields)
    if record.removed:
        del image.acls[acl]
    else:
        image.acls[acl] = None
    delta.acls[acl] = None


def _set_credential(image: MetadataImage, record: messages.CredentialRecord) -> None:
    held = image.credentials.setdefault(record.name, {})
    if record.iterations:
        held[record.mechanism] = Credential._make(getattr(record, f) for f in Credential._fields)
    else:
        del held[record.mechanism]
    if not held:
        del image.credentials[record.name]


def _set_quota(image: MetadataImage, record: messages.ClientQuotaRecord) -> None:
    entity = QuotaEntity(record.user, record.client_id)
    held = image.quotas.setdefault(entity, {})
    if record.value:
        held[record.name] = record.value
    else:
        del held[record.name]
    if not held:
        del image.quotas[entity]


def _set_leaving(
    image: MetadataImage, record: messages.LeavingRecord, delta: MetadataDelta
) -> None:
    if record.leaving:
        image.leaving[record.node_id] = None
    else:
        del image.leaving[record.node_id]
    delta.brokers = True


def _set_config(image: MetadataImage, record: messages.ConfigRecord, delta: MetadataDelta) -> None:
    if record.resource_type == Resource.TOPIC:
        topic = image.topics[record.resource_name]
        _set(topic.config, record)
        delta.topic_configs[topic.id] = None
        return
    if record.resource_type == Resource.BROKER:
        resources = image.broker_configs
        delta.broker_configs = True
    else:
        assert record.resource_type == Resource.GROUP
        resources = image.group_configs
    _set(resources.setdefault(record.resource_name, {}), record)
    if not resources[record.resource_name]:
        del resources[record.resource_name]


def _set(settings: dict[str, str], record: messages.ConfigRecord) -> None:
    if record.value is None:
        settings.pop(record.name, None)
    else:
        settings[record.name] = record.value


def snapshot(image: MetadataImage) -> Iterator[records.Record]:
    yield messages.ProducerIdsRecord(next_producer_id=image.next_producer_id)
    for name, epoch in (("", image.first_epoch_of_any), *image.first_epochs.items()):
        yield messages.FirstEpochRecord(name=name, leader_epoch=epoch)
    for broker in image.brokers.values():
        yield records.broker_record(broker)
    for node_id in image.leaving:
        yield messages.LeavingRecord(node_id=node_id, leaving=True)
    for name, settings in image.broker_configs.items():
        yield from config_records(Resource.BROKER, name, settings)
    for name, settings in image.group_configs.items():
        yield from config_records(Resource.GROUP, name, settings)
    yield from map(records.acl_record, image.acls)
    for name, held in image.credentials.items():
        for mechanism, credential in held.items():
            yield records.credential_record(name, mechanism, credential)
    for entity, quotas in image.quotas.items():
        for name, value in quotas.items():
            yield records.quota_record(entity, name, value)
    for topic in image.topics.values():
        yield messages.TopicRecord(name=topic.name, topic_id=topic.id, grows_to=topic.grows_to)
        yield from config_records(Resource.TOPIC, topic.name, topic.config)
        for index, state in enumerate(topic.partitions):
            yield records.PartitionChange(topic.id, index, state)


def config_records(
    resource_type: int, resource_name: str, settings: Mapping[str, str]
) -> Iterator[records.Record]:
    for name, value in settings.items():
        yield messages.ConfigRecord(
            resource_type=resource_type, resource_name=resource_name, name=name, value=value
        )
