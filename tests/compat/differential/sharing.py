"""Set-up that the scenarios of share groups have in common."""

from tests.compat.differential.answers import error_codes, fields_of
from tests.compat.differential.differences import Difference
from tests.compat.differential.grouping import new_group
from tests.support import share
from tests.support.batches import batch, read_batches
from tests.support.configs import GROUP, describe_request, values_of
from tests.support.topics import produce_request

EPOCHS = Difference("share-epochs", "member_epoch", "group_epoch", "assignment_epoch")
LONG_WAIT_MS, SHORT_WAIT_MS = 20_000, 300


def new_share_group(peer, **settings):
    group = new_group(peer)
    settings = {"auto_offset_reset": "earliest"} | settings
    request = share.settings_request(group, **settings)
    assert not error_codes(peer.call(request, request.MAX_VERSION))
    wanted = {each.name: each.value for each in request.resources[0].configs}
    peer.call(describe_request(GROUP, group, *wanted), until=lambda got: values_of(got) == wanted)
    return group


def join(peer, group, member_id, topic):
    """Kafka assigns partitions only once another coordinator has initialized them."""
    request = share.heartbeat_request(group, member_id, 0, [topic.name])
    return peer.call(request, until=share.assigned_in)


def reader(peer, group, topic, member_id="a"):
    join(peer, group, member_id, topic)
    return share.Session(group, member_id, topic)


def leave(peer, session):
    peer.call(session.acknowledge(epoch=share.FINAL))
    peer.call(share.heartbeat_request(session.group, session.member_id, -1))


def write(peer, topic, *sizes, index=0):
    for size in sizes:
        assert not error_codes(peer.call(produce_request(topic, {index: batch(*[b"v"] * size)})))


def delivered(response):
    """A ShareFetch's answer as a client uses it: each acquired record, however they are grouped."""
    partitions = []
    for each in share.partitions_in(response):
        counts = share.acquired_in(response, each.partition_index)
        stored = read_batches(each.records or b"")
        values = {r.offset: r.value for b in stored for r in b.records}
        acquired = {offset: (count, values[offset]) for offset, count in counts.items()}
        if acquired or error_codes(each):
            partitions.append(fields_of(each) | {"records": None, "acquired_records": acquired})
    return fields_of(response) | {"responses": partitions}


def take(peer, session, *acknowledgements, errors=(), **fields):
    """Compare a fetch that finds records, and return {offset: delivery count}."""
    request = session.fetch(*acknowledgements, **{"max_wait_ms": LONG_WAIT_MS} | fields)
    return share.acquired_in(peer.check(request, *errors, view=delivered))


def take_nothing(peer, session, *acknowledgements, **fields):
    assert not take(peer, session, *acknowledgements, max_wait_ms=SHORT_WAIT_MS, **fields)
