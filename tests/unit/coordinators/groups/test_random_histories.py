"""Seeded histories of members that come, go and misbehave, under a coordinator that fails."""

import itertools
from random import Random

import pytest

from tests.support import groups
from tests.support.rigs.coordinators import GROUP, Consumer, CoordinatorRig, converge
from tinybroker_protocol.errors import ErrorCode

SEEDS = [pytest.param(n, marks=() if n < 4 else pytest.mark.slow) for n in range(30)]
NAMES = ["t1", "t2", "t3"]


def disturb(rig, random):
    """One mishap of the coordinator, or one change of the topics."""
    match random.randrange(6):
        case 0:
            name = random.choice(NAMES)
            known = rig.metadata.image.topics.get(name)
            rig.add_topic(name, (len(known.partitions) if known else 0) + random.randint(1, 3))
        case 1:
            if topic := rig.metadata.image.topics.get(random.choice(NAMES)):
                rig.delete_topic(topic)
        case 2:
            rig.log.refusal = random.choice([None, None, ErrorCode.NOT_ENOUGH_REPLICAS])
        case 3:
            before = rig.modern()
            rig.fail_over(compact=random.random() < 0.5)
            after = rig.modern()
            for described in (before, after):
                described.members.sort(key=lambda member: member.member_id)
                described.error_message = None
            assert after == before
        case 4:
            rig.begin(rig.coordinator.rebalance(GROUP)).exception()
        case 5:
            rig.log.refusal = None


def wishes(random):
    return {
        "subscribed_topic_names": random.sample(NAMES, random.randint(0, 3)),
        "subscribed_topic_regex": random.choice(["", "", "t[12]", "t3"]),
        "server_assignor": random.choice(["uniform", "uniform", "range"]),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_no_partition_ever_has_two_owners_and_the_group_converges(rig, seed):
    random, ids = Random(seed), itertools.count()
    everything = {"subscribed_topic_names": NAMES}
    consumers = [Consumer(rig, "first", **everything)]
    for _ in range(250):
        consumer, roll = random.choice(consumers), random.random()
        if roll < 0.15:
            disturb(rig, random)
        elif roll < 0.25 and len(consumers) < 6:
            consumers.append(Consumer(rig, f"m{next(ids)}", **wishes(random)))
        elif roll < 0.3 and len(consumers) > 1:
            consumers.remove(consumer)
            consumer.leave()
        else:
            consumer.beat(**wishes(random) if roll < 0.35 else {})
        owned = [partition for each in consumers for partition in each.partitions]
        assert len(owned) == len(set(owned))

    rig.log.refusal = None
    for _ in range(2):  # those who could not leave time out
        rig.advance(30_000)
        for consumer in consumers:
            consumer.beat(**everything)
    converge(*consumers)
    topics = [topic for name, topic in rig.metadata.image.topics.items() if name in NAMES]
    assert sorted(partition for each in consumers for partition in each.partitions) == sorted(
        (topic.id, index) for topic in topics for index in range(len(topic.partitions))
    )
    assert rig.listed() == {GROUP: "Stable"}


def any_request(random, known):
    """A request of either protocol, from a member that some answer has named."""
    joined = random.choice(known[-6:])
    instance_id = random.choice([None, None, None, "one", "two"])
    static = {"group_instance_id": instance_id}
    protocols = {name: groups.subscription("t1") for name in random.sample("abc", 2)}
    shares = {each.member_id: groups.assignment({"t1": [n]}) for n, each in enumerate(known[-3:])}
    modern = random.choice("xy")
    return random.choices(
        *zip(
            (groups.join_request(GROUP, "", protocols, **static), 4),
            (groups.join_request(GROUP, joined.member_id, protocols, **static), 8),
            (groups.sync_request(GROUP, joined, shares, **static), 6),
            (groups.heartbeat_request(GROUP, joined, **static), 3),
            (groups.leave_request(GROUP, random.choice(["", joined.member_id]), instance_id), 3),
            (groups.consumer_join_request(GROUP, modern, NAMES, instance_id=instance_id), 0.5),
            (groups.consumer_heartbeat_request(GROUP, modern, -1), 2),
            (groups.consumer_heartbeat_request(GROUP, modern, -2, instance_id=instance_id), 1),
            strict=True,
        )
    )[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_request_is_answered_and_a_deserted_group_empties(seed):
    random = Random(seed)
    settings = {"group.initial.rebalance.delay.ms": seed % 2 * 3000, "group.max.size": 4}
    with CoordinatorRig(settings) as rig:
        known, waiting = [rig.call(groups.join_request(GROUP))], []
        for _ in range(400):
            roll = random.random()
            if roll < 0.05:
                disturb(rig, random)
            elif roll < 0.15:
                rig.advance(random.randrange(50_000))
            else:
                waiting.append(rig.send(any_request(random, known)))
            answers = [task.result() for task in waiting if task.done()]
            waiting = [task for task in waiting if not task.done()]
            known += [each for each in answers if hasattr(each, "leader") and each.member_id]
        rig.log.refusal = None
        rig.advance(1_000_000)
        assert all(task.result() for task in waiting)
        assert rig.listed() == {GROUP: "Empty"}
