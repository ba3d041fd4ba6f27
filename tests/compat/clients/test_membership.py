"""Real consumers share a topic as members come and go."""

import contextlib

import confluent_kafka
import pytest

from tests.support.waiting import wait_until

CLASSIC = {"heartbeat.interval.ms": 100}
EAGER = {**CLASSIC, "partition.assignment.strategy": "range"}
COOPERATIVE = {**CLASSIC, "partition.assignment.strategy": "cooperative-sticky"}


class Member:
    """A consumer that remembers each partition that was taken from it, and each error."""

    def __init__(self, config, topic):
        self.revoked = []
        self.errors = []
        self._consumer = confluent_kafka.Consumer(config)
        self._consumer.subscribe([topic], on_revoke=self._on_revoke)

    @property
    def partitions(self):
        return {each.partition for each in self._consumer.assignment()}

    def poll(self):
        if (message := self._consumer.poll(0)) is not None:
            self.errors.append(message.error())

    def close(self):
        self._consumer.close()

    def _on_revoke(self, _, partitions):
        self.revoked += [each.partition for each in partitions]


@pytest.fixture
def join(tinybroker_address, topic, group):
    with contextlib.ExitStack() as stack:

        def join(config, instance_id=None):
            config = {"bootstrap.servers": tinybroker_address, "group.id": group, **config}
            if instance_id:
                config["group.instance.id"] = instance_id
            return stack.enter_context(contextlib.closing(Member(config, topic.name)))

        yield join


def wait_for_even_shares(topic, *members):
    def is_even():
        for member in members:
            member.poll()
        shares = [member.partitions for member in members]
        sizes = {len(share) for share in shares}
        return len(sizes) == 1 and sorted(p for s in shares for p in s) == list(topic.partitions)

    wait_until(is_even, "an even assignment")


def test_an_eager_rebalance_revokes_every_partition(join, topic):
    first = join(EAGER)
    wait_for_even_shares(topic, first)
    second = join(EAGER)
    wait_for_even_shares(topic, first, second)
    assert set(first.revoked) == set(topic.partitions)


def test_a_cooperative_rebalance_revokes_only_what_moves(join, topic):
    first = join(COOPERATIVE)
    wait_for_even_shares(topic, first)
    second = join(COOPERATIVE)
    wait_for_even_shares(topic, first, second)
    assert sorted(first.revoked) == sorted(second.partitions)


@pytest.mark.parametrize("config", [EAGER, COOPERATIVE], ids=["eager", "cooperative"])
def test_the_partitions_of_a_member_that_leaves_go_to_the_other(join, topic, config):
    staying, leaving = join(config), join(config)
    wait_for_even_shares(topic, staying, leaving)
    leaving.close()
    wait_for_even_shares(topic, staying)
    assert staying.errors == []


def test_a_static_member_restarts_without_a_rebalance(join, topic):
    staying = join(EAGER, "staying")
    wait_for_even_shares(topic, staying)
    restarting = join(EAGER, "restarting")
    wait_for_even_shares(topic, staying, restarting)
    share = restarting.partitions
    staying.revoked.clear()

    restarting.close()
    restarted = join(EAGER, "restarting")
    wait_for_even_shares(topic, staying, restarted)
    assert restarted.partitions == share
    assert staying.revoked == []


def test_a_static_member_is_fenced_by_another_with_its_instance_id(join, topic):
    old = join(EAGER, "instance")
    wait_for_even_shares(topic, old)
    wait_for_even_shares(topic, join(EAGER, "instance"))
    errors = wait_until(lambda: old.poll() or old.errors, "the old member to be fenced")
    assert "fenced" in errors[0].str()
