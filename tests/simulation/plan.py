"""What differs between seeds, apart from chance: the cluster's size, speed and settings."""

from random import Random
from typing import NamedTuple

from tinybroker.config.broker import RACK_AWARE_SELECTOR

GROUP_SESSION_MS = 12_000
SHARE_DELIVERY_LIMIT = 10
MOST_SKEW_MS = 2000  # by which a machine's clock is ahead

# Most seeds slow down every timer by a `pace`, since idle chatter is what costs CPU.
_PACED_CONSTANTS_MS = {
    "tinybroker.controller.raft.awake._TICK_MS": 100,
    "tinybroker.controller.raft.awake._LONGEST_STEP_MS": 125,
    "tinybroker.controller.raft.fetcher._LONGEST_BACKOFF_MS": 200,
    "tinybroker.controller.raft.discovery.REDIAL_MS": 200,
    "tinybroker.controller.raft.discovery._HELLO_AGAIN_MS": 200,
    "tinybroker.controller.brokers.member_set_manager._REVIEW_INTERVAL_MS": 1000,
    "tinybroker.controller.link._LONGEST_RETRY_MS": 200,
    "tinybroker.controller.link._RETRY_MS": 20,
    "tinybroker.log.replication.replica_fetcher._FIRST_BACKOFF_MS": 10,
    "tinybroker.server.node.lifecycle._RETRY_MS": 20,
    "tinybroker.server.node.membership.joining._FIRST_PAUSE_MS": 4,
    "tinybroker.server.node.membership.joining._LONGEST_PAUSE_MS": 200,
}
# So that a node catches up with the metadata in many steps.
_SMALL_TRANSFERS = {
    "tinybroker.controller.raft.metadata_log.FETCH_BYTES": 300,
    "tinybroker.controller.raft.metadata_log.SNAPSHOT_CHUNK_BYTES": 500,
}
_SMALL_RESERVE = {"tinybroker.log.storage.reserve.RESERVE_BYTES": 64 << 10}
FIRST_DIRECTORY, SECOND_DIRECTORY = "/data", "/more"
_ALWAYS = {
    "log.dirs": FIRST_DIRECTORY,
    "auto.create.topics.enable": False,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}
# The share of the seeds that have each, beside the producers and consumers that all have.
_WORKLOAD_SHARES = {
    "table": 0.3,
    "transactions": 0.35,
    "offsets": 0.15,
    "groups": 0.2,
    "trimming": 0.35,
    "retention": 0.25,
    "unclean": 0.2,
}
_SCHEMAS_SHARE = 0.12
_TRIAL_WEIGHTS = {None: 13, "start_a_copy": 2, "fill_a_leaders_disk": 3, "start_wiped_first": 2}


class Plan(NamedTuple):
    """`joining` is what the nodes' commands name: the "founder", "all" others, or the "voters"."""

    nodes: int = 3
    settings: dict = _ALWAYS
    constants: dict = {}  # noqa: RUF012 (never changed)
    latency_ms: float = 1
    disk_ms: float = 2
    segment_bytes: int = 1000
    workloads: tuple = ("offsets", "table", "transactions")
    joining: str = "all"
    moves_replicas: bool = True
    trial: str | None = None  # a method of `Trials`
    cuts_all_power: bool = False
    windows_files: bool = True
    ignores_case: bool = True
    refusal_ms: float = 0  # how long a refused connection takes

    def having(self, settings):
        return self._replace(settings=self.settings | settings)

    @property
    def replicas(self):
        return self.settings.get("default.replication.factor", min(self.nodes, 3))

    @property
    def min_isr(self):
        return self.settings.get("min.insync.replicas", 2 if self.replicas >= 3 else 1)

    @property
    def syncs_every_write(self):
        return self.settings.get("log.flush.interval.messages") == 1

    @property
    def session_ms(self):
        return self.settings.get("broker.session.timeout.ms", 1000)

    @property
    def expires_tombstones(self):
        return "log.cleaner.delete.retention.ms" in self.settings

    @property
    def spares_one_replica(self):
        """Whether faults may damage all the others, which is safe only if replicas stay put."""
        return not self.moves_replicas

    @property
    def has_two_directories(self):
        return SECOND_DIRECTORY in self.settings["log.dirs"]


def draw_plan(seed):
    """Every fourth seed keeps the default heartbeats and time-outs."""
    random = Random(f"plan {seed}")
    nodes = random.choices((1, 2, 3, 4, 5), (5, 4, 70, 17, 4) if seed % 4 else (9, 9, 72, 9, 1))[0]
    workloads = {name for name, share in _WORKLOAD_SHARES.items() if random.random() < share}
    if "transactions" in workloads:
        workloads |= {"table", "offsets"}
    plan = Plan(
        nodes=nodes,
        latency_ms=random.choice((0.2, 1, 5)),
        disk_ms=random.choice((0.5, 3, 20)),
        segment_bytes=random.choice((400, 400, 1500, 1 << 20)),
        constants=_SMALL_RESERVE,
        workloads=tuple(sorted(workloads)),
        joining=random.choice(("founder", "founder", "all", "voters" if nodes == 3 else "all")),
        moves_replicas=random.random() < 0.55,
        trial=random.choices(list(_TRIAL_WEIGHTS), _TRIAL_WEIGHTS.values())[0],
        cuts_all_power=random.random() < (0.25 if "transactions" in workloads else 0.04),
    )
    if plan.joining == "voters":
        plan = plan.having({"controller.quorum.voters": "1@n1:9092,2@n2:9092,3@n3:9092"})
    if seed % 4:
        pace = random.choice((4, 6))
        constants = {name: usual_ms * pace for name, usual_ms in _PACED_CONSTANTS_MS.items()}
        plan = plan.having(_timers(random, pace))._replace(constants=plan.constants | constants)
    plan = plan.having(_sizes(random))
    for share, settings in _OPTIONS:
        if random.random() < share:
            plan = plan.having(settings)
    if random.random() < 0.2:
        plan = plan._replace(constants=plan.constants | _SMALL_TRANSFERS)
    if nodes == 5 and random.random() < 0.7:
        plan = plan.having(_FIVE_COPIES)
    if "groups" in workloads:
        plan = plan.having(_GROUPS)
    if "retention" in workloads:
        plan = plan.having(_retention(random))
    if "table" in workloads and random.random() < 0.6:
        plan = plan.having(_expiry(random))
    if random.random() < _SCHEMAS_SHARE:
        plan = plan._replace(workloads=(*plan.workloads, "schemas"))
    for name, share, settings in _LATE_WORKLOADS:
        if random.random() < share and nodes > 1:
            plan = plan.having(settings)._replace(workloads=(*plan.workloads, name))
    return plan._replace(windows_files=seed % 3 == 0, ignores_case=seed % 5 < 2)


_OPTIONS = (
    (0.2, {"log.flush.interval.messages": 1}),
    (0.2, {"log.dirs": f"{FIRST_DIRECTORY},{SECOND_DIRECTORY}"}),
)
RACK_AWARE = {"replica.selector.class": RACK_AWARE_SELECTOR}
_THROTTLED = {
    "leader.replication.throttled.rate": 1500,
    "follower.replication.throttled.rate": 1000,
    "replication.quota.window.num": 2,
}
_SHARE_GROUP = {
    "group.share.delivery.count.limit": SHARE_DELIVERY_LIMIT,
    "group.share.record.lock.duration.ms": 8000,
    "group.share.session.timeout.ms": 20_000,
}
_LATE_WORKLOADS = (
    ("racks", 0.15, RACK_AWARE),
    ("throttles", 0.08, _THROTTLED),
    ("share", 0.15, _SHARE_GROUP),
)
_GROUPS = {
    "group.consumer.session.timeout.ms": GROUP_SESSION_MS,
    "group.consumer.min.session.timeout.ms": GROUP_SESSION_MS,
}
_FIVE_COPIES = {
    "controller.quorum.target.voters": 5,
    "default.replication.factor": 5,
    "offsets.topic.replication.factor": 5,
    "transaction.state.log.replication.factor": 5,
    "transaction.state.log.min.isr": 3,
    "min.insync.replicas": 3,
}


def _timers(random, pace):
    return {
        "broker.session.timeout.ms": 1000 * pace,
        "controller.quorum.election.timeout.ms": 500 * pace,
        "broker.heartbeat.interval.ms": 400 * pace,
        "controller.quorum.fetch.timeout.ms": random.choice((1000, 1500)) * pace,
        "controller.quorum.retry.backoff.ms": 20 * pace,
        "replica.fetch.wait.max.ms": 1000 * pace,
        "replica.lag.time.max.ms": random.choice((800, 2000, 6000)),
        "replica.socket.timeout.ms": random.choice((1250 * pace, 30_000)),
        "replica.high.watermark.checkpoint.interval.ms": random.choice((3000, 20_000)),
        "log.flush.offset.checkpoint.interval.ms": random.choice((15_000, 60_000)),
        "log.cleaner.backoff.ms": random.choice((8000, 15_000)),
        "controller.quorum.replace.voter.ms": random.choice((5000, 10_000)),
        "auto.replica.repair.delay.ms": random.choice((6000, 300_000)),
        "leader.imbalance.check.interval.seconds": random.choice((5, 30)),
    }


def _sizes(random):
    return {
        "replica.fetch.max.bytes": random.choice((300, 1 << 20, 1 << 20)),
        "offsets.topic.segment.bytes": random.choice((1500, 1 << 20)),
        "transaction.state.log.segment.bytes": random.choice((1500, 1 << 20)),
        "metadata.log.max.record.bytes.between.snapshots": random.choice((1500, 6000, 1 << 20)),
    }


def _retention(random):
    interval_ms = random.choice((2000, 9000))
    return {
        "log.initial.task.delay.ms": interval_ms,
        "log.retention.check.interval.ms": interval_ms,
    }


def _expiry(random):
    """Tombstones and markers are due to go sooner than a replica is back."""
    return {
        "log.cleaner.delete.retention.ms": random.choice((1000, 4000)),
        "log.cleaner.backoff.ms": random.choice((2000, 5000)),
    }
