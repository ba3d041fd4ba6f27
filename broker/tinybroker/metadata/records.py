"""The records of the metadata log, as they are stored.

A value is the record's type (its schema's `apiKey`) and version, each an int16, and then its
fields. Types are never reused, and every version that was ever written stays readable.
"""

from functools import lru_cache
from struct import Struct
from typing import NamedTuple, get_args

from tinybroker.config.address import Address
from tinybroker.errors import StartupError
from tinybroker.metadata.image import Acl, BrokerRegistration, Credential, PartitionState
from tinybroker.metadata.quotas import QuotaEntity
from tinybroker_protocol import messages
from tinybroker_protocol.messages.broker_record import BrokerEndpoint


class PartitionChange(NamedTuple):
    """A `PartitionRecord` in memory. They come by the thousand, with a few states among them."""

    topic_id: bytes
    partition: int
    state: PartitionState


_Message = (
    messages.BrokerRecord
    | messages.RemoveBrokerRecord
    | messages.LeavingRecord
    | messages.TopicRecord
    | messages.RemoveTopicRecord
    | messages.ConfigRecord
    | messages.ProducerIdsRecord
    | messages.FirstEpochRecord
    | messages.AclRecord
    | messages.CredentialRecord
    | messages.ClientQuotaRecord
)

Record = _Message | PartitionChange

_TYPES: dict[int, type[_Message]] = {each.API_KEY: each for each in get_args(_Message)}
_HEAD = Struct(">hh")
_PARTITION_KEY = Struct(">16si")  # the first two fields of a PartitionRecord, in every version
_PARTITION_HEAD = _HEAD.pack(messages.PartitionRecord.API_KEY, messages.PartitionRecord.MAX_VERSION)
_REMEMBERED_STATES = 256
_STORED_AS_IS = {*BrokerRegistration._fields} - {"id", "address", "endpoints", "directory_ids"}


def encode(record: Record) -> bytes:
    if isinstance(record, PartitionChange):
        key = _PARTITION_KEY.pack(record.topic_id, record.partition)
        return _PARTITION_HEAD + key + _encode_state(record.state)
    return _HEAD.pack(record.API_KEY, record.MAX_VERSION) + record.encode(record.MAX_VERSION)


def decode(value: bytes) -> Record:
    type_id, version = _HEAD.unpack_from(value)
    if type_id == messages.PartitionRecord.API_KEY and messages.PartitionRecord.supports(version):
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


def acl_record(acl: Acl, *, removed: bool = False) -> messages.AclRecord:
    return messages.AclRecord(**acl._asdict(), removed=removed)


def credential_record(
    name: str, mechanism: int, credential: Credential | None
) -> messages.CredentialRecord:
    """None deletes it."""
    fields = {} if credential is None else credential._asdict()
    return messages.CredentialRecord(name=name, mechanism=mechanism, **fields)


def quota_record(entity: QuotaEntity, name: str, value: float | None) -> messages.ClientQuotaRecord:
    """None deletes it."""
    return messages.ClientQuotaRecord(**entity._asdict(), name=name, value=value or 0.0)


def broker_record(broker: BrokerRegistration) -> messages.BrokerRecord:
    return messages.BrokerRecord(
        broker_id=broker.id,
        host=broker.address.host,
        port=broker.address.port,
        endpoints=[
            BrokerEndpoint(listener=listener, host=host, port=port)
            for listener, (host, port) in broker.endpoints.items()
        ],
        directory_ids=list(broker.directory_ids),
        **{name: getattr(broker, name) for name in _STORED_AS_IS},
    )


def broker_of(record: messages.BrokerRecord) -> BrokerRegistration:
    return BrokerRegistration(
        id=record.broker_id,
        address=Address(record.host, record.port),
        endpoints={each.listener: Address(each.host, each.port) for each in record.endpoints},
        directory_ids=tuple(record.directory_ids),
        **{name: getattr(record, name) for name in _STORED_AS_IS},
    )


@lru_cache(_REMEMBERED_STATES)
def _encode_state(state: PartitionState) -> bytes:
    """The record and the state name their fields alike, as do those of ACLs and credentials."""
    fields = state._asdict()
    fields |= {name: list(value) for name, value in fields.items() if isinstance(value, tuple)}
    record = messages.PartitionRecord(**fields)
    return record.encode(record.MAX_VERSION)[_PARTITION_KEY.size :]


@lru_cache(_REMEMBERED_STATES)
def _decode_state(fields: bytes, version: int) -> PartitionState:
    record = messages.PartitionRecord.decode(bytes(_PARTITION_KEY.size) + fields, version)
    values = (getattr(record, name) for name in PartitionState._fields)
    return PartitionState._make(tuple(each) if isinstance(each, list) else each for each in values)
