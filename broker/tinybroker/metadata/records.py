"""The records of the metadata log, as they are stored.

A value is the record's type (its schema's `apiKey`) and version, each an int16, and then its
fields. Types are never reused, and every version that was ever written stays readable.
"""

from struct import Struct
from typing import get_args

from tinybroker.config.address import Address
from tinybroker.errors import StartupError
from tinybroker.metadata.image import Broker, PartitionState
from tinybroker_protocol.messages.broker_record import BrokerEndpoint, BrokerRecord
from tinybroker_protocol.messages.config_record import ConfigRecord
from tinybroker_protocol.messages.first_epoch_record import FirstEpochRecord
from tinybroker_protocol.messages.leaving_record import LeavingRecord
from tinybroker_protocol.messages.partition_record import PartitionRecord
from tinybroker_protocol.messages.producer_ids_record import ProducerIdsRecord
from tinybroker_protocol.messages.remove_broker_record import RemoveBrokerRecord
from tinybroker_protocol.messages.remove_topic_record import RemoveTopicRecord
from tinybroker_protocol.messages.topic_record import TopicRecord

__all__ = [
    "BROKER_RESOURCE",
    "GROUP_RESOURCE",
    "TOPIC_RESOURCE",
    "BrokerRecord",
    "ConfigRecord",
    "FirstEpochRecord",
    "LeavingRecord",
    "PartitionRecord",
    "ProducerIdsRecord",
    "Record",
    "RemoveBrokerRecord",
    "RemoveTopicRecord",
    "TopicRecord",
    "broker_of",
    "broker_record",
    "decode",
    "encode",
    "partition_record",
    "state_of",
]

TOPIC_RESOURCE = 2
BROKER_RESOURCE = 4
GROUP_RESOURCE = 32

Record = (
    BrokerRecord
    | RemoveBrokerRecord
    | LeavingRecord
    | TopicRecord
    | PartitionRecord
    | RemoveTopicRecord
    | ConfigRecord
    | ProducerIdsRecord
    | FirstEpochRecord
)

_TYPES: dict[int, type[Record]] = {each.API_KEY: each for each in get_args(Record)}
_HEAD = Struct(">hh")


def encode(record: Record) -> bytes:
    return _HEAD.pack(record.API_KEY, record.MAX_VERSION) + record.encode(record.MAX_VERSION)


def decode(value: bytes) -> Record:
    type_id, version = _HEAD.unpack_from(value)
    record_type = _TYPES.get(type_id)
    if record_type is None or not record_type.supports(version):
        raise StartupError(
            f"The cluster's metadata holds a record of type {type_id}, version {version}, "
            "from a newer tinybroker: upgrade this node"
        )
    return record_type.decode(value[_HEAD.size :], version)


def broker_record(broker: Broker) -> BrokerRecord:
    return BrokerRecord(
        broker_id=broker.id,
        epoch=broker.epoch,
        host=broker.address.host,
        port=broker.address.port,
        endpoints=[
            BrokerEndpoint(listener=listener, host=host, port=port)
            for listener, (host, port) in broker.endpoints.items()
        ],
        rack=broker.rack,
        fenced=broker.fenced,
        shutting_down=broker.shutting_down,
        owed_share=broker.owed_share,
        incarnation_id=broker.incarnation_id,
        directory_ids=list(broker.directory_ids),
        boot_id=broker.boot_id,
        min_isr=broker.min_isr,
    )


def broker_of(record: BrokerRecord) -> Broker:
    return Broker(
        id=record.broker_id,
        epoch=record.epoch,
        address=Address(record.host, record.port),
        endpoints={each.listener: Address(each.host, each.port) for each in record.endpoints},
        rack=record.rack,
        fenced=record.fenced,
        shutting_down=record.shutting_down,
        owed_share=record.owed_share,
        incarnation_id=record.incarnation_id,
        directory_ids=tuple(record.directory_ids),
        boot_id=record.boot_id,
        min_isr=record.min_isr,
    )


def partition_record(topic_id: bytes, index: int, state: PartitionState) -> PartitionRecord:
    return PartitionRecord(
        topic_id=topic_id,
        index=index,
        replicas=list(state.replicas),
        isr=list(state.isr),
        leader=state.leader,
        leader_epoch=state.leader_epoch,
        partition_epoch=state.partition_epoch,
        elr=list(state.elr),
        last_known_elr=list(state.last_known_elr),
        adding=list(state.adding),
        removing=list(state.removing),
        offline=list(state.offline),
        min_isr=state.min_isr,
        default_min_isr=state.default_min_isr,
        intact=list(state.intact),
        wanted_replicas=state.wanted_replicas,
        pinned=state.pinned,
    )


def state_of(record: PartitionRecord) -> PartitionState:
    return PartitionState(
        replicas=tuple(record.replicas),
        isr=tuple(record.isr),
        leader=record.leader,
        leader_epoch=record.leader_epoch,
        partition_epoch=record.partition_epoch,
        elr=tuple(record.elr),
        last_known_elr=tuple(record.last_known_elr),
        adding=tuple(record.adding),
        removing=tuple(record.removing),
        offline=tuple(record.offline),
        min_isr=record.min_isr,
        default_min_isr=record.default_min_isr,
        intact=tuple(record.intact),
        wanted_replicas=record.wanted_replicas,
        pinned=record.pinned,
    )
