"""From a request to its `Sighting`."""

import contextlib
import itertools
from typing import Any

from tinybroker.local.requests.contents import topic_name
from tinybroker.local.requests.script import Sighting
from tinybroker.server.node.broker_server import BrokerServer
from tinybroker_protocol import records
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages import FetchRequest, FetchResponse, ProduceRequest

_MAX_BATCH_BYTES = 64 << 10  # a larger one is counted, but its records are not followed
_MAX_BATCHES = 100
_OWNERS = ("group_id", "transactional_id", "v3_and_below_transactional_id")


def of_request(node: BrokerServer, blank: Sighting, request: Any) -> Sighting:
    """`blank` has the request's topics as its subjects."""
    if isinstance(request, ProduceRequest):
        return _of_produce(node, blank, request)
    groups = [each.group_id for each in getattr(request, "groups", ())]
    owner = next(filter(None, (getattr(request, field, None) for field in _OWNERS)), None)
    return blank._replace(
        subjects=groups or ([owner] if owner else blank.subjects or [""]),
        member_id=getattr(request, "member_id", None) or "",
        commits=getattr(request, "committed", False),
    )


def of_fetch(
    node: BrokerServer, blank: Sighting, request: FetchRequest, response: FetchResponse
) -> Sighting | None:
    """None without records: how often a consumer polls in vain depends on time alone."""
    read = [
        (name, partition.partition_index, header.base_offset, header.last_offset)
        for topic in response.responses
        for partition in topic.partitions
        if partition.records and (name := topic_name(node, topic))
        for _, header in itertools.islice(records.iter_headers(partition.records), _MAX_BATCHES)
        if not header.is_control
    ]
    if not read:
        return None
    topics = list(dict.fromkeys(each[0] for each in read))
    return blank._replace(subjects=topics, read=read, reads_uncommitted=not request.isolation_level)


def _of_produce(node: BrokerServer, blank: Sighting, request: ProduceRequest) -> Sighting:
    written, idempotent = [], False
    for topic in request.topic_data:
        for each in topic.partition_data:
            batch = each.records or b""
            with contextlib.suppress(KafkaError):  # it is no batch, which its handler will say
                idempotent = records.read_header(batch).producer_id >= 0
                if len(batch) <= _MAX_BATCH_BYTES and (name := topic_name(node, topic)):
                    written.append((name, each.index, batch.hex()))
    return blank._replace(acks=request.acks, idempotent=idempotent, written=written[:_MAX_BATCHES])
