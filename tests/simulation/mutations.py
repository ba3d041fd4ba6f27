"""Ways to break the broker on purpose, to show that the simulator notices."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from tinybroker.controller import registration
from tinybroker.coordination.shard import Shard
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.leadership import Leadership
from tinybroker.quorum.raft import Raft
from tinybroker.quorum.runtime import Quorum
from tinybroker.replication.follower import Follower
from tinybroker.replication.isr import Isr
from tinybroker.replication.leader import Leader
from tinybroker.storage.compaction import Compaction
from tinybroker.storage.log import Log
from tinybroker.storage.producers import Producers
from tinybroker_protocol import records


class Mutation(NamedTuple):
    """`rule` is its number in docs/guarantees.md, if any. `broken` is given the sound method."""

    rule: int | None
    owner: object
    method: str
    broken: object

    @contextmanager
    def applied(self):
        sound = getattr(self.owner, self.method)

        def replacement(*arguments, **options):
            return self.broken(sound, *arguments, **options)

        with patch.object(self.owner, self.method, replacement):
            yield


MUTATIONS = {}


def _breaks(rule, owner, method):
    def register(broken):
        MUTATIONS[broken.__name__.replace("_", "-")] = Mutation(rule, owner, method, broken)
        return broken

    return register


@_breaks(2, Isr, "maximal")
def high_watermark_ignores_joining_replicas(sound, isr):
    return isr.state.isr


@_breaks(2, Isr, "maximal")
def high_watermark_ignores_leaving_replicas(sound, isr):
    return isr.proposal or isr.state.isr


@_breaks(2, Isr, "replicated_offset")
def high_watermark_moves_below_the_minimum(sound, isr, leader_end_offset):
    ends = [isr.followers[node].end_offset for node in isr.maximal() if node != isr.leader_id]
    return min([leader_end_offset, *ends])


@_breaks(6, Follower, "__init__")
def follower_truncates_to_its_high_watermark(sound, follower, log, *leadership):
    log.truncate_to(log.high_watermark)
    sound(follower, log, *leadership)


@_breaks(6, Leader, "divergence")
def divergence_ignores_epochs(sound, leader, offset, last_epoch):
    return sound(leader, offset, last_epoch) if offset > leader.log_end_offset else None


@_breaks(7, Leader, "knows_latest_offset")
def new_leader_answers_latest_at_once(sound, leader):
    return True


@_breaks(8, Leader, "is_committed")
def acks_all_does_not_wait(sound, leader, end_offset):
    return True


@_breaks(8, Leader, "resign")
def lost_leadership_acknowledges_waiting_writes(sound, leader):
    leader._waiters.release(leader.log_end_offset)
    sound(leader)


@_breaks(9, Producers, "check_data")
def retry_is_appended_again(sound, producers, *arguments):
    sound(producers, *arguments)


@_breaks(9, Log, "truncate_to")
def truncation_keeps_producer_state(sound, log, offset):
    producers = log.producers
    sound(log, offset)
    log.producers = producers


@_breaks(12, registration, "stopped_cleanly")
def unclean_restart_stays_electable(sound, previous, request):
    return True


@_breaks(16, Journal, "store_ballot")
def vote_is_not_synced(sound, journal, ballot):
    pass


@_breaks(16, Raft, "may_fetch")
def metadata_is_fetched_before_it_is_synced(sound, raft):
    return True


@_breaks(17, Leadership, "majority_offset")
def metadata_commits_without_a_majority(sound, leadership):
    return leadership._journal.flushed_offset


@_breaks(17, Quorum, "has_replayed")
def controller_acts_before_it_has_replayed(sound, quorum, leadership):
    return True


@_breaks(None, Log, "aborted_transactions")
def fetch_omits_aborted_transactions(sound, log, *offsets):
    return []


@_breaks(None, Leader, "write")
def abort_commits_on_one_partition(sound, leader, batch, **options):
    header = records.read_header(batch)
    if header.is_control and leader.log.topic == "table":
        batch = records.build_marker(
            producer_id=header.producer_id,
            producer_epoch=header.producer_epoch,
            committed=True,
            coordinator_epoch=records.read_marker(batch).coordinator_epoch,
            timestamp=header.max_timestamp,
        )
    return sound(leader, batch, **options)


@_breaks(None, Compaction, "learn")
def aborted_value_supersedes_in_compaction(sound, compaction, source, *batch):
    sound(compaction, source._replace(aborted={}), *batch)


@_breaks(None, Shard, "committed")
async def coordinator_answers_before_the_commit(sound, shard):
    pass
