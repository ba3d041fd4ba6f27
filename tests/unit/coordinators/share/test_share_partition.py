"""The states of records in flight, against a model that keeps each record by itself."""

from random import Random

import pytest

from tests.support.share import ACCEPT, REJECT, RELEASE, RENEW
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.group import GroupConfig
from tinybroker.coordinators.share.share_partition import (
    MAX_OVERSHOOT,
    Acquisition,
    AcquisitionLock,
    SharePartition,
)
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.share_fetch_request import AcknowledgementBatch

CONFIG = GroupConfig.resolve(BrokerConfig.parse({}), {"share.partition.max.record.locks": "100"})
LIMIT = CONFIG.share_delivery_count_limit


def lock(member_id):
    return AcquisitionLock(member_id, 0, 0)


def acquire(partition, batches, member_id="a", room=500, exact=False):
    """{offset: delivery count}."""
    acquisition = Acquisition(lock(member_id), room, 500, exact=exact)
    for batch in batches:
        if acquisition.room > 0:
            partition.acquire(batch, acquisition, CONFIG)
    return {
        offset: each.delivery_count
        for each in acquisition.ranges
        for offset in range(each.first_offset, each.last_offset + 1)
    }


def acknowledge(partition, first, last, verdict, member_id="a"):
    batch = AcknowledgementBatch(first_offset=first, last_offset=last, acknowledge_types=[verdict])
    partition.acknowledge([batch], lock(member_id), CONFIG)


@pytest.mark.parametrize("seed", range(10))
def test_every_record_ends_accepted_or_at_its_limit_and_never_has_two_holders(seed):
    random, partition = Random(seed), SharePartition(0)
    edges = [0, *sorted(random.sample(range(1, 400), 40)), 400]
    batches = list(map(range, edges, edges[1:]))
    holders, returns, done = {}, dict.fromkeys(range(400), 0), set()

    def come_back(offset):
        del holders[offset]
        returns[offset] += 1
        if returns[offset] == LIMIT:
            done.add(offset)

    while len(done) < 400:
        member, draw = random.choice("abc"), random.random()
        own = [offset for offset, holder in holders.items() if holder == member]
        if draw < 0.02:  # a new leader
            partition, holders = SharePartition(partition.start_offset, partition.deliveries), {}
        elif draw < 0.07:
            partition.release(lambda each, member=member: each.member_id == member, CONFIG)
            for offset in own:
                come_back(offset)
        elif draw < 0.5:
            room, exact = random.choice((1, 7, 500)), random.random() < 0.5
            got = acquire(partition, batches, member, room, exact)
            assert not got.keys() & (done | holders.keys())
            assert got == {offset: returns[offset] + 1 for offset in got}
            assert len(got) <= room or not exact
            assert len(got) == 1 or LIMIT not in got.values()
            holders |= dict.fromkeys(got, member)
        else:
            for offset in random.sample(own, len(own) * 2 // 3 + bool(own)):
                with pytest.raises(KafkaError, match="INVALID_RECORD_STATE"):
                    acknowledge(partition, offset, offset, ACCEPT, "another")
                verdict = random.choice((ACCEPT, RELEASE, RELEASE, REJECT, RENEW))
                acknowledge(partition, offset, offset, verdict, member)
                if verdict == RELEASE:
                    come_back(offset)
                elif verdict != RENEW:
                    del holders[offset]
                    done.add(offset)
        assert partition.start_offset == min(set(range(401)) - done)


def test_a_huge_batch_is_handed_out_in_parts():
    partition, most = SharePartition(0), 100 + MAX_OVERSHOOT
    assert len(acquire(partition, [range(10**9)])) == most
    assert partition.next_offset(CONFIG) is None
    acknowledge(partition, 0, most - 1, ACCEPT)
    assert (partition.next_offset(CONFIG), partition.deliveries) == (most, b"")


def test_a_gap_takes_no_memory_and_drops_no_lock():
    partition, gap = SharePartition(0), range(1, 10**12)
    acquire(partition, [range(1)])
    partition.skip(gap, CONFIG)
    assert (partition.next_offset(CONFIG), len(partition.deliveries)) == (None, 100)
    acknowledge(partition, 0, 0, RELEASE)
    assert acquire(partition, [range(1)]) == {0: 2}
    acknowledge(partition, 0, 0, ACCEPT)
    partition.skip(range(partition.next_offset(CONFIG), gap.stop), CONFIG)
    assert (partition.start_offset, partition.deliveries) == (gap.stop, b"")


def test_an_acknowledgement_of_a_huge_range_is_refused_at_once():
    with pytest.raises(KafkaError, match="INVALID_RECORD_STATE"):
        acknowledge(SharePartition(0), 0, 2**62, ACCEPT)
