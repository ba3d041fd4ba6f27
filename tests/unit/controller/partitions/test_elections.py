"""Restarts, fencing and who may lead."""

import logging
from collections import Counter

import pytest

from tests.support.rigs.controller import ControllerRig, directory
from tinybroker.controller.brokers import registration
from tinybroker.controller.brokers.removal import begin_removal
from tinybroker.controller.partitions.alter_partition import take_offline
from tinybroker.controller.partitions.elect_leaders import (
    PREFERRED,
    UNCLEAN,
    elect_leaders,
    preferred_leaders,
)
from tinybroker.controller.partitions.recovery import awaited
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
def rig():
    rig = ControllerRig(4)
    rig.create(assignments=[(1, 2, 3)])
    return rig


@pytest.fixture
def dark(rig):
    """Node 3 failed first and fell behind. Then 2 and 1 did, with every committed record."""
    for node in (3, 2, 1):
        rig.fence(node)
    return rig


def elect(rig, kind, index=0, name="t"):
    asked = [TopicPartitions(topic=name, partitions=[index])]
    request = ElectLeadersRequest(election_type=kind, topic_partitions=asked)
    response = rig.run(elect_leaders, request)
    return response.replica_election_results[0].partition_result[0].error_code


def test_a_restarted_node_gets_a_higher_epoch_and_leaves_every_isr(rig):
    before = rig.image.brokers[1].epoch
    rig.return_cleanly(1)
    assert rig.image.brokers[1].epoch > before
    assert (rig.partition().leader, rig.partition().isr) == (2, (2, 3))


def test_a_repeated_registration_gets_the_same_epoch_and_writes_nothing(rig):
    request = rig.registration(1)
    first = rig.run(registration.register, request)
    offset = rig.image.offset
    assert rig.run(registration.register, request) == first
    assert rig.image.offset == offset


def test_the_id_of_a_running_node_is_refused_by_name_until_that_node_is_fenced(rig):
    rig.connected.add(2)
    with pytest.raises(KafkaError, match=r"node id 2 is in use by the node at 127\.0\.0\.1:9002"):
        rig.register(2, port=1234)
    rig.fence(2)
    rig.register(2, port=1234)
    assert rig.image.brokers[2].address.port == 1234


@pytest.mark.parametrize(
    ("node", "fields", "code"),
    [
        (2, {"member_id": directory(9)}, ErrorCode.DUPLICATE_BROKER_REGISTRATION),
        (100, {}, ErrorCode.BROKER_ID_NOT_REGISTERED),
    ],
)
def test_only_the_node_in_the_member_set_may_register(rig, node, fields, code):
    with pytest.raises(KafkaError) as raised:
        rig.register(node, **fields)
    assert raised.value.code == code


def test_fencing_a_follower_shrinks_the_isr_in_the_same_leader_epoch(rig):
    rig.fence(3)
    state = rig.partition()
    assert (state.isr, state.elr, state.leader_epoch, state.partition_epoch) == ((1, 2), (), 0, 1)


def test_all_of_a_failed_nodes_elections_are_one_batch_and_spread_over_the_others():
    rig = ControllerRig(5)
    rig.create(partitions=100)
    written = len(rig.batches)
    rig.fence(1)
    assert len(rig.batches) == written + 1
    assert Counter(s.leader for _, _, s in rig.image.partitions()) == {2: 25, 3: 25, 4: 25, 5: 25}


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


def test_meeting_the_minimum_again_ends_eligibility(rig):
    rig.fence(3)
    rig.fence(2)
    rig.unfence(3)
    rig.set_isr((1, 3))
    assert rig.partition().elr == ()


@pytest.mark.parametrize("topic", ["t", None])
def test_lowering_the_minimum_ends_eligibility_in_the_same_batch(rig, topic):
    rig.fence(2, 3)
    written = len(rig.batches)
    rig.configure("min.insync.replicas", "1", topic)
    assert (rig.partition().min_isr, rig.partition().elr) == (1, ())
    assert len(rig.batches) == written + 1


def test_a_node_that_stopped_cleanly_is_elected_at_once(dark):
    dark.return_cleanly(2)
    assert dark.partition().leader == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"boot_id": "another boot"},
        {"whole": False},
        {"port": 1234},
        {"previous_epoch": 0},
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
    rig = ControllerRig(0)
    for node in (1, 2, 3):
        rig.register(node, boot_id="")
    rig.create()
    rig.fence(1, 2, 3)
    rig.register(1)
    assert rig.partition().leader == NO_LEADER


def test_the_wait_ends_early_for_a_node_whose_page_cache_survived(dark):
    dark.register(2)
    assert dark.partition().leader == 2
    assert dark.partition().elr == (1,)


@pytest.mark.parametrize("then", [ControllerRig.register, ControllerRig.return_cleanly])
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
    dark.unfence(3)
    dark.report({1: positions[1], 3: (-1, 0)})
    assert dark.partition().leader == NO_LEADER
    dark.report({2: positions[2]})
    assert dark.partition().leader == winner


def test_a_replica_that_fell_behind_is_awaited_and_wins_if_the_others_lost_more(dark):
    dark.return_from_power_loss(1)
    dark.return_from_power_loss(2)
    dark.report({1: (0, 5), 2: (0, 6)})
    assert dark.partition().leader == NO_LEADER
    assert awaited(dark.image, dark.partition()) == (1, 2, 3)
    dark.unfence(3)
    dark.report({3: (0, 50)})
    assert dark.partition().leader == 3


def test_a_replica_that_fell_behind_does_not_win_with_records_that_the_others_deleted(dark):
    dark.return_from_power_loss(1)
    dark.return_from_power_loss(2)
    dark.unfence(3)
    dark.report({1: (-1, 10), 2: (-1, 10), 3: (0, 10)})
    assert dark.partition().leader in (1, 2)


@pytest.mark.parametrize(("high_watermark", "winner"), [(6, 2), (7, 3)])
def test_only_committed_records_outrank_an_intact_replica(dark, high_watermark, winner):
    dark.unfence(3)
    dark.register(2)
    dark.report({2: (0, 6), 3: (0, 50)}, high_watermarks={3: high_watermark})
    assert dark.partition().leader == winner


def test_of_two_replicas_that_fell_behind_the_one_with_committed_records_wins():
    rig = ControllerRig(3)
    rig.create(assignments=[(1, 2, 3)], config={"min.insync.replicas": "1"})
    rig.set_isr((1,))
    rig.return_from_power_loss(1)
    deposed, behind = (1, 9, (0, 0), (1, 5)), (0, 8, (0, 0))
    rig.report({1: (-1, 0), 2: deposed, 3: behind}, high_watermarks={2: 5, 3: 8})
    assert rig.partition().leader == 3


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


@pytest.mark.parametrize("shorter", [(6, 25, (0, 0), (6, 20)), (0, 20, (0, 0))])
def test_an_epoch_that_compaction_hid_from_a_shorter_log_does_not_elect_it(dark, shorter):
    dark.return_from_power_loss(1)
    dark.register(2)
    whole = (6, 26, (0, 0), (2, 16), (6, 20))
    dark.report({1: shorter, 2: whole}, high_watermarks={1: 20, 2: 11})
    assert dark.partition().leader == 2


def test_replicas_that_fell_behind_agree_before_an_epoch_that_they_share():
    rig = ControllerRig(3)
    rig.create(assignments=[(1, 2, 3)], config={"min.insync.replicas": "1"})
    rig.set_isr((1,))
    rig.return_from_power_loss(1)
    compacted, longer = (6, 25, (0, 0), (6, 20)), (6, 26, (0, 0), (2, 16), (6, 20))
    rig.report({1: (-1, 0), 2: compacted, 3: longer}, high_watermarks={2: 20, 3: 11})
    assert rig.partition().leader == 3


def test_a_position_from_before_a_restart_is_not_used(dark):
    dark.unfence(3)
    dark.return_from_power_loss(1)
    dark.report({1: (0, 100), 3: (0, 1)})
    dark.return_from_power_loss(1)
    dark.return_from_power_loss(2)
    dark.report({2: (0, 50)})
    assert dark.partition().leader == NO_LEADER
    dark.report({1: (0, 10)})
    assert dark.partition().leader == 2


def test_a_sole_replica_elects_itself_in_a_new_epoch():
    rig = ControllerRig(1)
    rig.create(factor=1)
    rig.return_from_power_loss(1)
    state = rig.partition()
    assert (state.leader, state.isr, state.last_known_elr) == (1, (1,), ())
    assert state.leader_epoch > 0


@pytest.mark.parametrize("order", [(1, 3), (3, 1)])
def test_removing_the_missing_nodes_ends_the_wait(dark, order):
    dark.return_from_power_loss(2)
    for node in order:
        assert dark.partition().leader == NO_LEADER
        dark.run(begin_removal, RemoveNodeRequest(node_id=node))
    assert dark.partition().leader == 2


def test_unclean_election_takes_the_best_live_log_and_logs_the_offsets_lost(rig, caplog):
    rig.configure("min.insync.replicas", "1")
    rig.set_isr((1,))
    rig.fence(1)
    rig.report({2: (0, 40), 3: (0, 70)})
    assert rig.partition().leader == NO_LEADER
    with caplog.at_level(logging.WARNING):
        rig.configure("unclean.leader.election.enable", "true")
    assert (rig.partition().leader, rig.partition().elr) == (3, ())
    assert "node 3 for partition 0 of 't': any records from offset 70 on" in caplog.text


def test_an_operator_can_ask_for_an_unclean_election(dark):
    assert elect(dark, UNCLEAN) == ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE
    dark.unfence(3)
    assert elect(dark, UNCLEAN) == ErrorCode.NONE
    state = dark.partition()
    assert (state.leader, state.isr, state.elr) == (3, (3,), ())
    assert elect(dark, UNCLEAN) == ErrorCode.ELECTION_NOT_NEEDED


@pytest.mark.parametrize("how", ["clean stop", "kill", "power cut", "unclean election"])
def test_only_an_election_that_risks_committed_records_lets_followers_cut_them(dark, how):
    if how == "clean stop":
        dark.return_cleanly(2)
    elif how == "kill":
        dark.register(2)
    elif how == "power cut":
        for node in (1, 2, 3):
            dark.register(node, boot_id="another boot")
        dark.report(dict.fromkeys((1, 2, 3), (0, 10)))
    else:
        dark.unfence(3)
        elect(dark, UNCLEAN)
    state = dark.partition()
    assert state.leader != NO_LEADER
    assert state.clean_since_epoch == (0 if how in ("clean stop", "kill") else state.leader_epoch)


def test_the_preferred_leader_returns_only_once_it_is_in_sync(rig):
    assert elect(rig, PREFERRED) == ErrorCode.ELECTION_NOT_NEEDED
    rig.register(1)
    assert elect(rig, PREFERRED) == ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE
    assert preferred_leaders(rig.image) == []
    rig.catch_up()
    assert len(preferred_leaders(rig.image)) == 1
    assert elect(rig, PREFERRED) == ErrorCode.NONE
    assert rig.partition().leader == 1


@pytest.mark.parametrize(("name", "index"), [("t", 1), ("t", -1), ("absent", 0)])
def test_an_election_for_an_unknown_partition_is_refused(rig, name, index):
    assert elect(rig, PREFERRED, index, name) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


def test_a_controlled_shutdown_hands_over_in_one_batch(rig):
    request = ShutDownNodeRequest(broker_id=1, broker_epoch=rig.image.brokers[1].epoch)
    rig.run(registration.shut_down, request)
    assert rig.image.brokers[1].shutting_down
    assert (rig.partition().leader, rig.partition().isr) == (2, (2, 3))
    rig.return_cleanly(1)
    with pytest.raises(KafkaError, match="not registered in epoch"):
        rig.run(registration.shut_down, request)


def test_a_failed_directory_takes_only_its_own_replicas_offline_until_a_restart(rig):
    rig.create("safe", [(1, 2, 3)])
    rig.create("sole", [(1,)])
    lost = [OfflineReplica(topic_id=rig.image.topics[name].id, index=0) for name in ("t", "sole")]
    epoch = rig.image.brokers[1].epoch
    rig.run(take_offline, OfflineReplicasRequest(broker_id=1, broker_epoch=epoch, replicas=lost))
    leaders = [rig.partition(name).leader for name in ("t", "safe", "sole")]
    assert leaders == [2, 1, NO_LEADER]
    assert rig.partition().offline == (1,)
    rig.register(1)
    assert (rig.partition().offline, rig.partition("sole").leader) == ((), 1)
