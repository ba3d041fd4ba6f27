"""What clients can make a coordinator keep."""

import pytest

from tests.support import groups
from tests.support.rigs.coordinators import DAY_MS, GROUP, Consumer, CoordinatorRig, converge
from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator
from tinybroker_protocol.errors import ErrorCode, KafkaError

MIB = 1 << 20
SETTINGS = {"max.coordinator.bytes": MIB}
FULL = ErrorCode.GROUP_MAX_SIZE_REACHED


@pytest.fixture
def rig():
    with CoordinatorRig(SETTINGS) as rig:
        yield rig


def held(rig):
    return rig.runtime.loaded_shards()[0].state.held_bytes


def test_a_member_that_could_never_be_stored_is_refused_before_it_is_kept(rig, caplog):
    request = groups.join_request(GROUP, "", {"range": bytes(2 * MIB)})
    assert rig.error(request) == ErrorCode.MESSAGE_TOO_LARGE
    assert held(rig) == 0 and "max.message.bytes" in caplog.text


def test_members_of_all_groups_share_the_limit_and_those_inside_may_join_again(rig, caplog):
    protocols = {"range": bytes(400_000)}

    def join(group, member_id=""):
        return rig.call(groups.join_request(group, member_id, protocols, group_instance_id="i"))

    first, second, third = map(join, "abc")
    assert [each.error_code for each in (first, second, third)] == [0, 0, FULL]
    assert caplog.text.count("max.coordinator.bytes") == 1
    assert join("a", first.member_id).error_code == ErrorCode.NONE
    shares = {first.member_id: bytes(400_000)}
    assert rig.error(groups.sync_request("a", first, shares)) == FULL
    rig.call(groups.leave_request("b", second.member_id))
    assert join("c").error_code == ErrorCode.NONE


def test_subscriptions_count(rig):
    names = [f"{n:0200}" for n in range(2000)]
    first, second = (Consumer(rig, name, names) for name in "ab")
    assert (first.beat(), second.beat(), first.beat()) == (0, FULL, 0)


def test_a_full_node_refuses_new_offsets_but_moves_those_that_it_has(rig):
    topic = rig.add_topic("orders", 5000)
    assert rig.commit(topic, dict.fromkeys(range(2000), 1)) == ErrorCode.NONE
    assert rig.commit(topic, dict.fromkeys(range(2000, 3000), 1)) == FULL
    assert rig.commit(topic, dict.fromkeys(range(2000), 2)) == ErrorCode.NONE
    assert set(rig.offsets().values()) == {2}


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_the_count_is_the_same_after_a_fail_over_and_returns_to_nothing(rig, protocol):
    topic = rig.add_topic("orders", 10)
    rig.commit(topic, {0: 1, 1: 2}, partition={"committed_metadata": "text"})
    rig.commit(topic, {0: 3})
    if protocol == "classic":
        rig.stable(3)
    else:
        converge(*(Consumer(rig, name, ["orders"]) for name in "abc"))
    before = held(rig)
    rig.fail_over(compact=True)
    assert held(rig) == before > 5000
    rig.advance(9 * DAY_MS)
    assert held(rig) == 0


def test_a_full_node_refuses_new_transactional_ids_and_wide_transactions():
    with CoordinatorRig(SETTINGS, TransactionCoordinator) as rig:
        rig.add_topic("orders", 1000)
        rig.initialise("app")
        with pytest.raises(KafkaError, match=r"max\.coordinator\.bytes"):
            for number in range(40):
                rig.initialise(f"{number:030000}")
        with pytest.raises(KafkaError, match=r"max\.coordinator\.bytes"):
            rig.open_transaction(partitions=range(1000))
        assert rig.end_transaction(rig.open_transaction(partitions=range(10))).result()
