"""Restarts, fencing and who may lead."""

import logging
from collections import Counter

import pytest

from tests.support.controller import Bench, directory
from tinybroker.controller import registration
from tinybroker.controller.elect_leaders import PREFERRED, UNCLEAN, elect_leaders, preferred_leaders
from tinybroker.controller.offline_replicas import take_offline
from tinybroker.controller.removal import begin_removal
from tinybroker.metadata.image import NO_LEADER
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.elect_leaders_request import ElectLeadersRequest, TopicPartitions
from tinybroker_protocol.messages.offline_replicas_request import (
    OfflineReplica,
    OfflineReplicasRequest,
)
from tinybroker_protocol.messages.remove_node_request import RemoveNodeRequest
from tinybroker_protocol.messages.shut_down_node_request import ShutDownNodeRequest


@pytest.fixture
def bench():
    bench = Bench(4)
    bench.create(assignments=[(1, 2, 3)])
    return bench


@pytest.fixture
def dark(bench):
    """Node 3 failed first and fell behind. Then 2 and 1 did, with every committed record."""
    for node in (3, 2, 1):
        bench.fence(node)
    return bench


def elect(bench, kind, index=0, name="t"):
    asked = [TopicPartitions(topic=name, partitions=[index])]
    request = ElectLeadersRequest(election_type=kind, topic_partitions=asked)
    response = bench.run(elect_leaders, request)
    return response.replica_election_results[0].partition_result[0].error_code


def test_a_restarted_node_gets_a_higher_epoch_and_leaves_every_isr(bench):
    before = bench.image.brokers[1].epoch
    bench.return_cleanly(1)
    assert bench.image.brokers[1].epoch > before
    assert (bench.partition().leader, bench.partition().isr) == (2, (2, 3))


def test_a_repeated_registration_gets_the_same_epoch_and_writes_nothing(bench):
    request = bench.registration(1)
    first = bench.run(registration.register, request)
    offset = bench.image.offset
    assert bench.run(registration.register, request) == first
    assert bench.image.offset == offset


def test_the_id_of_a_running_node_is_refused_by_name_until_that_node_is_fenced(bench):
    bench.connected.add(2)
    with pytest.raises(KafkaError, match=r"node id 2 is in use by the node at 127\.0\.0\.1:9002"):
        bench.register(2, port=1234)
    bench.fence(2)
    bench.register(2, port=1234)
    assert bench.image.brokers[2].address.port == 1234


@pytest.mark.parametrize(
    ("node", "fields", "code"),
    [
        (2, {"member_id": directory(9)}, ErrorCode.DUPLICATE_BROKER_REGISTRATION),
        (100, {}, ErrorCode.BROKER_ID_NOT_REGISTERED),
    ],
)
def test_only_the_member_on_the_roster_may_register(bench, node, fields, code):
    with pytest.raises(KafkaError) as raised:
        bench.register(node, **fields)
    assert raised.value.code == code


def test_fencing_a_follower_shrinks_the_isr_in_the_same_leader_epoch(bench):
    bench.fence(3)
    state = bench.partition()
    assert (state.isr, state.elr, state.leader_epoch, state.partition_epoch) == ((1, 2), (), 0, 1)


def test_all_of_a_failed_nodes_elections_are_one_batch_and_spread_over_the_others():
    bench = Bench(5)
    bench.create(partitions=100)
    written = len(bench.batches)
    bench.fence(1)
    assert len(bench.batches) == written + 1
    assert Counter(s.leader for _, _, s in bench.image.partitions()) == {2: 25, 3: 25, 4: 25, 5: 25}


def test_replicas_dropped_below_the_minimum_stay_eligible(dark):
    state = dark.partition()
    assert (state.leader, state.isr, state.elr) == (NO_LEADER, (), (2, 1))
    dark.unfence(2)
    state = dark.partition()
    assert (state.leader, state.isr, state.elr) == (2, (2,), (1,))


def test_a_replica_dropped_while_the_minimum_was_met_is_not_electable(dark):
    dark.return_cleanly(3)
    dark.report({3: (0, 100)})
    assert dark.partition().leader == NO_LEADER


def test_meeting_the_minimum_again_ends_eligibility(bench):
    bench.fence(3)
    bench.fence(2)
    bench.unfence(3)
    bench.set_isr((1, 3))
    assert bench.partition().elr == ()


@pytest.mark.parametrize("topic", ["t", None])
def test_lowering_the_minimum_ends_eligibility_in_the_same_batch(bench, topic):
    bench.fence(2, 3)
    written = len(bench.batches)
    bench.configure("min.insync.replicas", "1", topic)
    assert (bench.partition().min_isr, bench.partition().elr) == (1, ())
    assert len(bench.batches) == written + 1


def test_a_node_that_stopped_cleanly_is_elected_at_once(dark):
    dark.return_cleanly(2)
    assert dark.partition().leader == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"boot_id": "another boot"},
        {"whole": False},
        {"directory_ids": [directory(77)]},
        {"directory_ids": [directory(77)], "clean": True},
        {"whole": False, "clean": True},
    ],
    ids=str,
)
def test_a_node_that_may_have_lost_records_is_not_electable(dark, fields):
    fields = dict(fields)
    if fields.pop("clean", False):
        fields["previous_epoch"] = dark.image.brokers[2].epoch
    dark.register(2, **fields)
    dark.report({2: (0, 10)})
    state = dark.partition()
    assert (state.leader, state.elr, state.last_known_elr) == (NO_LEADER, (1,), (2,))
    dark.unfence(1)
    assert dark.partition().leader == 1


def test_an_unknown_boot_id_never_counts_as_the_same_boot():
    bench = Bench(0)
    for node in (1, 2, 3):
        bench.register(node, boot_id="")
    bench.create()
    bench.fence(1, 2, 3)
    bench.register(1)
    assert bench.partition().leader == NO_LEADER


def test_the_wait_ends_early_for_a_node_whose_page_cache_survived(dark):
    dark.register(2)
    assert dark.partition().leader == 2
    assert dark.partition().elr == (1,)


@pytest.mark.parametrize("then", [Bench.register, Bench.return_cleanly])
def test_a_later_gentle_restart_does_not_undo_a_power_loss(dark, then):
    dark.return_from_power_loss(2)
    then(dark, 2)
    assert dark.partition().leader == NO_LEADER


@pytest.mark.parametrize(
    ("positions", "winner"),
    [
        ({1: (4, 90), 2: (4, 100)}, 2),
        ({1: (5, 90), 2: (4, 100)}, 1),
        ({1: (-1, 0), 2: (0, 1)}, 2),
        ({1: (4, 90), 2: (-1, 100)}, 2),  # retention has emptied the longer log
    ],
)
def test_when_all_stopped_uncleanly_the_most_complete_log_leads(dark, positions, winner):
    dark.return_from_power_loss(1)
    dark.return_from_power_loss(2)
    dark.report({1: positions[1]})
    assert dark.partition().leader == NO_LEADER
    dark.report({2: positions[2]})
    assert dark.partition().leader == winner


def test_a_replica_that_fell_behind_still_wins_if_the_others_lost_more(dark):
    dark.unfence(3)
    dark.return_from_power_loss(1)
    dark.return_from_power_loss(2)
    dark.report({1: (0, 5), 2: (0, 6), 3: (0, 50)})
    assert dark.partition().leader == 3


@pytest.mark.parametrize(
    ("other", "winner"),
    [
        ((2, 50, (0, 0), (2, 6)), 3),
        ((2, 50, (2, 40)), 3),  # retention has taken all that could be compared
        ((2, 50, (0, 0), (2, 5)), 2),
        ((2, 4, (0, 0), (2, 3)), 2),
    ],
)
def test_a_replica_that_was_out_of_sync_wins_only_with_all_that_the_others_hold(
    dark, other, winner
):
    dark.unfence(3)
    dark.return_from_power_loss(1)
    dark.return_from_power_loss(2)
    dark.report({1: (0, 5), 2: (0, 6), 3: other})
    assert dark.partition().leader == winner


def test_a_position_from_before_a_restart_is_not_used(dark):
    dark.return_from_power_loss(1)
    dark.report({1: (0, 100)})
    dark.return_from_power_loss(1)
    dark.return_from_power_loss(2)
    dark.report({2: (0, 50)})
    assert dark.partition().leader == NO_LEADER
    dark.report({1: (0, 10)})
    assert dark.partition().leader == 2


def test_a_sole_replica_elects_itself_in_a_new_epoch():
    bench = Bench(1)
    bench.create(factor=1)
    bench.return_from_power_loss(1)
    state = bench.partition()
    assert (state.leader, state.isr, state.last_known_elr) == (1, (1,), ())
    assert state.leader_epoch > 0


def test_removing_the_missing_node_ends_the_wait(dark):
    dark.return_from_power_loss(2)
    dark.run(begin_removal, RemoveNodeRequest(node_id=1))
    assert dark.partition().leader == 2


def test_unclean_election_takes_the_best_live_log_and_logs_the_offsets_lost(bench, caplog):
    bench.configure("min.insync.replicas", "1")
    bench.set_isr((1,))
    bench.fence(1)
    bench.report({2: (0, 40), 3: (0, 70)})
    assert bench.partition().leader == NO_LEADER
    with caplog.at_level(logging.WARNING):
        bench.configure("unclean.leader.election.enable", "true")
    assert (bench.partition().leader, bench.partition().elr) == (3, ())
    assert "node 3 for partition 0 of 't': any records from offset 70 on" in caplog.text


def test_an_operator_can_ask_for_an_unclean_election(dark):
    assert elect(dark, UNCLEAN) == ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE
    dark.unfence(3)
    assert elect(dark, UNCLEAN) == ErrorCode.NONE
    state = dark.partition()
    assert (state.leader, state.isr, state.elr) == (3, (3,), ())
    assert elect(dark, UNCLEAN) == ErrorCode.ELECTION_NOT_NEEDED


def test_the_preferred_leader_returns_only_once_it_is_in_sync(bench):
    assert elect(bench, PREFERRED) == ErrorCode.ELECTION_NOT_NEEDED
    bench.register(1)
    assert elect(bench, PREFERRED) == ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE
    assert preferred_leaders(bench.image) == []
    bench.catch_up()
    assert len(preferred_leaders(bench.image)) == 1
    assert elect(bench, PREFERRED) == ErrorCode.NONE
    assert bench.partition().leader == 1


@pytest.mark.parametrize(("name", "index"), [("t", 1), ("t", -1), ("absent", 0)])
def test_an_election_for_an_unknown_partition_is_refused(bench, name, index):
    assert elect(bench, PREFERRED, index, name) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


def test_a_controlled_shutdown_hands_over_in_one_batch(bench):
    request = ShutDownNodeRequest(broker_id=1, broker_epoch=bench.image.brokers[1].epoch)
    bench.run(registration.shut_down, request)
    assert bench.image.brokers[1].shutting_down
    assert (bench.partition().leader, bench.partition().isr) == (2, (2, 3))
    bench.return_cleanly(1)
    with pytest.raises(KafkaError, match="not registered in epoch"):
        bench.run(registration.shut_down, request)


def test_a_failed_directory_takes_only_its_own_replicas_offline_until_a_restart(bench):
    bench.create("safe", [(1, 2, 3)])
    bench.create("sole", [(1,)])
    lost = [OfflineReplica(topic_id=bench.image.topics[name].id, index=0) for name in ("t", "sole")]
    epoch = bench.image.brokers[1].epoch
    bench.run(take_offline, OfflineReplicasRequest(broker_id=1, broker_epoch=epoch, replicas=lost))
    leaders = [bench.partition(name).leader for name in ("t", "safe", "sole")]
    assert leaders == [2, 1, NO_LEADER]
    assert bench.partition().offline == (1,)
    bench.register(1)
    assert (bench.partition().offline, bench.partition("sole").leader) == ((), 1)
