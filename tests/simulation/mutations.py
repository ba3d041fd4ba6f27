"""Ways to break the broker on purpose, to show that the simulator notices."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from tinybroker.controller.brokers import producer_ids, registration
from tinybroker.controller.partitions import recovery
from tinybroker.controller.raft.driver import Quorum
from tinybroker.controller.raft.leader_state import LeaderState
from tinybroker.controller.raft.metadata_log import MetadataLog
from tinybroker.controller.raft.raft import Raft
from tinybroker.coordinators.groups.classic.group import ClassicGroup
from tinybroker.coordinators.groups.consumer.current_assignment import CurrentAssignment
from tinybroker.coordinators.runtime.shard import Shard
from tinybroker.coordinators.schemas.state import SchemasState
from tinybroker.coordinators.share.partition_leader import SharePartitionLeader
from tinybroker.coordinators.share.persister import Persister
from tinybroker.coordinators.transactions.coordinator import TransactionCoordinator
from tinybroker.log.fetch.fetch_session import CachedPartition
from tinybroker.log.replication.follower_partition import FollowerPartition
from tinybroker.log.replication.isr import Isr
from tinybroker.log.replication.leader_partition import LeaderPartition
from tinybroker.log.storage import maintenance
from tinybroker.log.storage.compaction import Compaction
from tinybroker.log.storage.directory import LogDirectory
from tinybroker.log.storage.producer_state import ProducerStateManager
from tinybroker.log.storage.reserve import Reserve
from tinybroker.log.storage.unified_log import UnifiedLog
from tinybroker.server.node.hanging_transactions import HangingTransactionSweeper
from tinybroker.server.node.membership.foreign_clusters import ForeignClusters
from tinybroker.server.node.membership.twins import TwinCheck
from tinybroker_protocol import records


class Mutation(NamedTuple):
    """`rule` is a number in docs/guarantees.md, or a subject. `broken` gets the sound method.

    `needs` names what a seed must have for the break to matter: see `suits`.
    """

    rule: int | str | None
    owner: object
    method: str
    broken: object
    needs: tuple

    def suits(self, plan):
        has = {*plan.workloads, plan.trial}
        has |= {name for name in self.needs if getattr(plan, name, False)}
        return has.issuperset(self.needs)

    @contextmanager
    def applied(self):
        sound = getattr(self.owner, self.method)

        def replacement(*arguments, **options):
            return self.broken(sound, *arguments, **options)

        with patch.object(self.owner, self.method, replacement):
            yield


MUTATIONS = {}


def _breaks(rule, owner, method, *needs):
    def register(broken):
        MUTATIONS[broken.__name__.replace("_", "-")] = Mutation(rule, owner, method, broken, needs)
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


@_breaks(6, FollowerPartition, "__init__")
def follower_truncates_to_its_high_watermark(sound, follower, log, *leadership):
    log.truncate_to(log.high_watermark)
    sound(follower, log, *leadership)


@_breaks(6, LeaderPartition, "divergence")
def divergence_ignores_epochs(sound, leader, offset, last_epoch):
    return sound(leader, offset, last_epoch) if offset > leader.log_end_offset else None


@_breaks(None, CachedPartition, "_end_offset", "racks")
def follower_serves_uncommitted_records(sound, cached, replica):
    is_follower = isinstance(replica, FollowerPartition)
    return replica.log.log_end_offset if is_follower else sound(cached, replica)


@_breaks(7, LeaderPartition, "knows_latest_offset")
def new_leader_answers_latest_at_once(sound, leader):
    return True


@_breaks(8, LeaderPartition, "is_committed")
def acks_all_does_not_wait(sound, leader, end_offset):
    return True


@_breaks(8, LeaderPartition, "resign")
def lost_leadership_acknowledges_waiting_writes(sound, leader):
    leader._purgatory.release(leader.log_end_offset)
    sound(leader)


@_breaks(9, ProducerStateManager, "check_data")
def retry_is_appended_again(sound, producers, *arguments):
    sound(producers, *arguments)


@_breaks(9, UnifiedLog, "_truncate_to")
async def truncation_keeps_producer_state(sound, log, offset):
    producers = log.producer_state
    await sound(log, offset)
    log.producer_state = producers


@_breaks(9, Isr, "agreed_start_offset", "retention")
def start_moves_on_the_leader_alone(sound, isr, wanted_offset):
    return wanted_offset


@_breaks(9, maintenance, "_expired_offset", "retention")
def retention_by_size_keeps_nothing(sound, log, segments):
    if log.config.retention_bytes < 0:
        return sound(log, segments)
    bases = [each.base_offset for each in segments.all[1:]]
    return max((base for base in bases if base <= log.high_watermark), default=None)


@_breaks(9, Isr, "copied_offset", "expires_tombstones")
def tombstone_goes_while_a_replica_is_away(sound, isr):
    return 1 << 62


@_breaks(12, registration, "stopped_cleanly")
def unclean_restart_stays_electable(sound, previous, request):
    return True


@_breaks(12, LogDirectory, "_note_loss")
def second_start_forgets_a_loss(sound, directory, *details):
    directory.intact = False


@_breaks(13, recovery, "awaited", "spares_one_replica")
def replica_that_left_earlier_is_not_awaited(sound, *partition):
    return recovery.trusted(*partition)


@_breaks(16, MetadataLog, "sync_election")
def vote_is_not_synced(sound, log, election):
    pass


@_breaks(16, Raft, "may_fetch")
def metadata_is_fetched_before_it_is_synced(sound, raft):
    return True


@_breaks(17, LeaderState, "majority_offset")
def metadata_commits_without_a_majority(sound, leadership):
    return leadership._log.flushed_offset


@_breaks(17, Quorum, "has_replayed")
def controller_acts_before_it_has_replayed(sound, quorum, leadership):
    return True


@_breaks(None, UnifiedLog, "aborted_transactions", "transactions")
def fetch_omits_aborted_transactions(sound, log, *offsets):
    return []


@_breaks(None, LeaderPartition, "write", "transactions")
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


@_breaks(None, Compaction, "learn", "transactions")
def aborted_value_supersedes_in_compaction(sound, compaction, source, *batch):
    sound(compaction, source._replace(aborted={}), *batch)


@_breaks(None, Shard, "committed", "offsets")
async def coordinator_answers_before_the_commit(sound, shard):
    pass


@_breaks(None, Shard, "committed", "schemas")
async def registry_answers_before_the_commit(sound, shard):
    if not isinstance(shard.state, SchemasState):
        await sound(shard)


@_breaks(None, ClassicGroup, "validate_offset_commit", "groups")
def classic_group_takes_any_commit(sound, group, *commit):
    pass


@_breaks(None, CurrentAssignment, "advanced", "groups")
def partition_is_assigned_before_it_is_revoked(sound, current, target, epoch, owned, is_free):
    return sound(current, target, epoch, owned, lambda partition: True)


@_breaks(None, SharePartitionLeader, "load", "share")
def share_leader_loads_only_the_start_offset(sound, partition, token, start_offset, deliveries):
    sound(partition, token, start_offset, b"")


@_breaks(None, Persister, "enqueue", "share")
def share_leader_answers_before_it_has_saved(sound, persister, partition):
    sound(persister, partition)
    partition.saved_version = partition.version if partition.is_loaded else 0


@_breaks("identity", producer_ids, "first_producer_id", "start_wiped_first")
def every_cluster_hands_out_the_same_producer_ids(sound, *arguments):
    return 0


@_breaks("identity", ForeignClusters, "_judge_call", "start_wiped_first")
async def second_cluster_never_yields(sound, *arguments):
    pass


@_breaks("identity", TwinCheck, "rule_out", "start_a_copy")
async def copy_starts_beside_its_original(sound, *arguments):
    pass


@_breaks("coordinators", HangingTransactionSweeper, "sweep", "transactions", "cuts_all_power")
async def hanging_transaction_is_left_open(sound, sweeper):
    pass


@_breaks("coordinators", TransactionCoordinator, "_note_deadline", "transactions")
def transaction_times_out_by_the_date_alone(sound, *arguments):
    pass


@_breaks("full disk", Quorum, "_set_stale", "fill_a_leaders_disk")
def node_serves_metadata_that_it_cannot_update(sound, quorum, stale):
    pass


@_breaks("full disk", Reserve, "_release", "fill_a_leaders_disk")
def reserve_is_never_used(sound, reserve, *wanted):
    return False


@_breaks("full disk", Isr, "without_the_full", "fill_a_leaders_disk")
def full_leader_keeps_its_partitions(sound, isr, nodes, leader_has_room):
    return nodes
