"""An image as the fewest records that rebuild it."""

from collections.abc import Iterator, Mapping

from tinybroker.metadata import records
from tinybroker.metadata.image import Image


def snapshot(image: Image) -> Iterator[records.Record]:
    yield records.ProducerIdsRecord(next_producer_id=image.next_producer_id)
    for name, epoch in (("", image.first_epoch_of_any), *image.first_epochs.items()):
        yield records.FirstEpochRecord(name=name, leader_epoch=epoch)
    for broker in image.brokers.values():
        yield records.broker_record(broker)
    for node_id in image.leaving:
        yield records.LeavingRecord(node_id=node_id, leaving=True)
    for name, settings in image.broker_configs.items():
        yield from config_records(records.BROKER_RESOURCE, name, settings)
    for name, settings in image.group_configs.items():
        yield from config_records(records.GROUP_RESOURCE, name, settings)
    yield from map(records.acl_record, image.acls)
    for name, held in image.credentials.items():
        for mechanism, credential in held.items():
            yield records.credential_record(name, mechanism, credential)
    for topic in image.topics.values():
        yield records.TopicRecord(name=topic.name, topic_id=topic.id, grows_to=topic.grows_to)
        yield from config_records(records.TOPIC_RESOURCE, topic.name, topic.config)
        for index, state in enumerate(topic.partitions):
            yield records.partition_record(topic.id, index, state)


def config_records(
    resource_type: int, resource_name: str, settings: Mapping[str, str]
) -> Iterator[records.Record]:
    for name, value in settings.items():
        yield records.ConfigRecord(
            resource_type=resource_type, resource_name=resource_name, name=name, value=value
        )
