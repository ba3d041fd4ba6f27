"""What a follower answers, and which one a leader sends a consumer to (KIP-392)."""

from tests.compat.differential.harness import Difference, scenario
from tests.compat.differential.partitions import append
from tests.support.batches import batch
from tests.support.topics import fetch_request, list_offsets_request, produce_request
from tests.support.waiting import wait_until
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import FetchRequest, ListOffsetsRequest, ProduceRequest

FIRST_WITH_RACK = 11


def only(response):
    return response.responses[0].partitions[0]


def follower_with_two_records(peer):
    topic, follower = peer.topic(), peer.connect_to(2)
    append(peer, topic, batch(b"a"), batch(b"b"))

    def has_them():
        request = fetch_request(topic, {0: 0}, rack_id="rack-2")
        return only(follower.call(request)).high_watermark == 2

    wait_until(has_them, "the follower's high watermark")
    return topic, follower


@scenario(FetchRequest, since=FIRST_WITH_RACK, nodes=3)
def test_the_leader_names_the_follower_in_the_consumers_rack(peer):
    topic, _ = follower_with_two_records(peer)
    for offset in (0, 2):
        request = fetch_request(
            topic, {0: offset}, rack_id="rack-2", min_bytes=1, max_wait_ms=50_000
        )
        assert only(peer.check(request)).preferred_read_replica == 2
    for rack in ("rack-1", "elsewhere", ""):
        assert only(peer.check(fetch_request(topic, {0: 0}, rack_id=rack))).records


@scenario(FetchRequest, since=FetchRequest.MAX_VERSION, nodes=3)
def test_a_follower_serves_a_consumer_that_names_a_rack(peer):
    topic, follower = follower_with_two_records(peer)

    def fetch(offset, rack_id="rack-2", **fields):
        request = fetch_request(topic, {0: offset}, rack_id=rack_id, **fields)
        return only(follower.call(request, peer.version))

    peer.check(fetch_request(topic, {0: 0}))
    peer.note([fetch(offset) for offset in range(4)], ordered=True)
    peer.note(fetch(0, isolation_level=1))
    peer.note([fetch(0, partition={"current_leader_epoch": n}) for n in (0, 1)], ordered=True)
    peer.expect(
        Difference("no-rack"),
        fetch(0, rack_id="").error_code,
        ours=ErrorCode.NOT_LEADER_OR_FOLLOWER,
        kafka=ErrorCode.NONE,
    )


@scenario(ProduceRequest, since=ProduceRequest.MAX_VERSION, nodes=3)
def test_a_follower_refuses_a_write_and_names_the_leader(peer):
    topic, follower = follower_with_two_records(peer)
    peer.note(follower.call(produce_request(topic, {0: batch(b"c")})))


@scenario(ListOffsetsRequest, since=ListOffsetsRequest.MAX_VERSION, nodes=3)
def test_only_the_leader_lists_offsets(peer):
    topic, follower = follower_with_two_records(peer)
    request = list_offsets_request(topic, {0: -1})
    peer.check(request)
    peer.note(follower.call(request))
