"""What the driver promises its state machine and its listeners, on a sole voter."""

import asyncio

import pytest

from tests.support.rigs.controller import ControllerRig, member
from tinybroker.controller.raft.applier import STEPS_PER_TURN
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.quorum_vote_request import QuorumVoteRequest


class Recorder:
    """A state machine and a listener."""

    def __init__(self):
        self.values, self.events = [], []

    def apply_in_steps(self, values, end_offset):
        yield from (None for _ in values)
        self.values += values

    def snapshot(self):
        return list(self.values)

    def restore_in_steps(self, values, end_offset):
        yield from (None for _ in values)
        self.events.append("restored")
        self.values = list(values)

    def elected(self, epoch):
        self.events.append(("elected", epoch, list(self.values)))

    def resigned(self):
        self.events.append("resigned")


def vote_request(directory_id):
    return QuorumVoteRequest(voter_directory_id=directory_id, node_id=2, epoch=9)


def run(scenario, settings=None):
    with ControllerRig(nodes=0, settings=settings) as rig:
        rig.wait(scenario(*rig.voters(1), Recorder()))


def test_a_leader_is_announced_only_after_it_has_replayed_the_log():
    async def scenario(node, seen):
        async with node.driven(seen) as quorum:
            await quorum.committed(quorum.append([b"a", b"b"]))
            assert seen.values == [b"a", b"b"]
        async with node.driven(seen := Recorder()):
            assert seen.events == [("elected", 2, [b"a", b"b"])]

    run(scenario)


def test_a_long_replay_takes_several_turns_and_its_waiters_see_all_of_it():
    async def scenario(node, seen):
        async with node.driven(seen) as quorum:
            ends = [quorum.append([b"x"] * (STEPS_PER_TURN // 2)) for _ in range(10)]
            done, sizes = quorum.committed(ends[-1]), set()
            while not done.done():
                sizes.add(len(seen.values))
                await asyncio.sleep(0)
            assert len(sizes) >= 5 and len(seen.values) == 5 * STEPS_PER_TURN
        async with node.driven(seen := Recorder()):
            assert len(seen.events[0][2]) == 5 * STEPS_PER_TURN

    run(scenario)


def test_the_appends_of_one_turn_share_a_flush():
    async def scenario(node, seen):
        async with node.driven(seen) as quorum:
            runs = node.ports.workers.runs
            await asyncio.gather(*[quorum.committed(quorum.append([b"x"])) for _ in range(50)])
            assert (len(seen.values), node.ports.workers.runs) == (50, runs + 1)

    run(scenario)


def test_a_restart_restores_the_snapshot_and_replays_the_rest():
    async def scenario(node, seen):
        values = [b"%d" % number for number in range(30)]
        async with node.driven(seen) as quorum:
            for value in values:
                await quorum.committed(quorum.append([value]))
        async with node.driven(seen := Recorder()):
            assert seen.events == ["restored", ("elected", 2, values)]

    run(scenario, {"metadata.log.max.record.bytes.between.snapshots": 500})


def test_a_deposed_leader_fails_its_waiters_and_takes_no_more_appends():
    async def scenario(node, seen):
        async with node.driven(seen) as quorum:
            waiter = quorum.committed(quorum.append([b"x"]))
            await quorum.vote(vote_request(quorum.me.directory_id))
            assert waiter.exception().code == ErrorCode.NOT_CONTROLLER
            assert seen.events[-1] == "resigned"
            with pytest.raises(KafkaError, match="not the controller"):
                quorum.append([b"y"])

    run(scenario)


def test_a_request_meant_for_another_directory_changes_nothing():
    async def scenario(node, seen):
        async with node.driven(seen) as quorum:
            with pytest.raises(KafkaError, match="for another node"):
                await quorum.vote(vote_request(member(1, disk=1).directory_id))
            assert (quorum.epoch, quorum.is_leader) == (1, True)

    run(scenario)


def test_an_epoch_that_cannot_be_stored_is_neither_answered_nor_shown():
    async def scenario(node, seen):
        async with node.driven(seen) as quorum:
            node.disk.full = True
            with pytest.raises(KafkaError, match="cannot write"):
                await quorum.vote(vote_request(quorum.me.directory_id))
            assert (quorum.epoch, quorum.leader, quorum.is_leader) == (1, None, False)
            node.disk.full = False
            assert (
                (await quorum.vote(vote_request(quorum.me.directory_id))).epoch == quorum.epoch == 9
            )

    run(scenario)


def test_a_sole_voter_with_a_full_disk_refuses_appends_and_goes_on_leading():
    async def scenario(node, seen):
        async with node.driven(seen) as quorum:
            node.disk.full = True
            with pytest.raises(KafkaError) as refusal:
                quorum.append([b"lost"])
            assert refusal.value.code == ErrorCode.KAFKA_STORAGE_ERROR
            node.disk.full = False
            await quorum.committed(quorum.append([b"kept"]))
        async with node.driven(seen := Recorder()):
            assert seen.values == [b"kept"]

    run(scenario)
