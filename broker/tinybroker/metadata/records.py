"""The records of the metadata log, as they are stored.

A value is the record's type (its schema's `apiKey`) and version, each an int16, and then its
fields. Types are never reused, and every version that was ever written stays readable.
"""

from functools import lru_cache
from struct import Struct
from typing import NamedTuple, get_args

from tinybroker.config.address import Address
from tinybroker.errors import StartupError
from tinybroker.metadata.access import Acl, Credential
from tinybroker.metadata.image import Broker, PartitionState
from tinybroker_protocol.messages.acl_record import AclRecord
from tinybroker_protocol.messages.broker_record import BrokerEndpoint, BrokerRecord
from tinybroker_protocol.messages.config_record import ConfigRecord
from tinybroker_protocol.messages.credential_record import CredentialRecord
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
    "AclRecord",
    "BrokerRecord",
    "ConfigRecord",
    "CredentialRecord",
    "FirstEpochRecord",
    "LeavingRecord",
    "PartitionChange",
    "ProducerIdsRecord",
    "Record",
    "RemoveBrokerRecord",
    "RemoveTopicRecord",
    "TopicRecord",
    "acl_record",
    "broker_of",
    "broker_record",
    "credential_record",
    "decode",
    "encode",
    "partition_record",
]

TOPIC_RESOURCE = 2
BROKER_RESOURCE = 4
GROUP_RESOURCE = 32


class PartitionChange(NamedTuple):
    """A `PartitionRecord` in memory. They come by the thousand, with a few states among them."""

    topic_id: bytes
    partition: int
    state: PartitionState


_Message = (
    BrokerRecord
    | RemoveBrokerRecord
    | LeavingRecord
    | TopicRecord
    | RemoveTopicRecord
    | ConfigRecord
    | ProducerIdsRecord
    | FirstEpochRecord
    | AclRecord
    | CredentialRecord
)

Record = _Message | PartitionChange

_TYPES: dict[int, type[_Message]] = {each.API_KEY: each for each in get_args(_Message)}
_HEAD = Struct(">hh")
_PARTITION_KEY = Struct(">16si")  # the first two fields of a PartitionRecord, in every version
_PARTITION_HEAD = _HEAD.pack(PartitionRecord.API_KEY, PartitionRecord.MAX_VERSION)
_REMEMBERED_STATES = 256


def encode(record: Record) -> bytes:
    if isinstance(record, PartitionChange):
        key = _PARTITION_KEY.pack(record.topic_id, record.partition)
        return _PARTITION_HEAD + key + _encode_state(record.state)
    return _HEAD.pack(record.API_KEY, record.MAX_VERSION) + record.encode(record.MAX_VERSION)


def decode(value: bytes) -> Record:
    type_id, version = _HEAD.unpack_from(value)
    if type_id == PartitionRecord.API_KEY and PartitionRecord.supports(version):
        topic_id, index = _PARTITION_KEY.unpack_from(value, _HEAD.size)
        state = _decode_state(value[_HEAD.size + _PARTITION_KEY.size :], version)
        return PartitionChange(topic_id, index, state)
    record_type = _TYPES.get(type_id)
    if record_type is None or not record_type.supports(version):
        raise StartupError(
            f"The cluster's metadata holds a record of type {type_id}, version {version}, "
            "from a newer tinybroker: upgrade this node"
        )
    return record_type.decode(value[_HEAD.size :], version)


def acl_record(acl: Acl, *, removed: bool = False) -> AclRecord:
    return AclRecord(**acl._asdict(), removed=removed)


def credential_record(name: str, mechanism: int, credential: Credential | None) -> CredentialRecord:
    """None deletes it."""
    fields = {} if credential is None else credential._asdict()
    return CredentialRecord(name=name, mechanism=mechanism, **fields)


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


def partition_record(topic_id: bytes, index: int, state: PartitionState) -> PartitionChange:
    return PartitionChange(topic_id, index, state)


@lru_cache(_REMEMBERED_STATES)
def _encode_state(state: PartitionState) -> bytes:
    record = PartitionRecord(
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
    return record.encode(record.MAX_VERSION)[_PARTITION_KEY.size :]


@lru_cache(_REMEMBERED_STATES)
def _decode_state(fields: bytes, version: int) -> PartitionState:
    record = PartitionRecord.decode(bytes(_PARTITION_KEY.size) + fields, version)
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
