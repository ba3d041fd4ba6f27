"""What differs between seeds apart from the faults: the cluster's size, speed and settings."""

from typing import NamedTuple

# Most seeds slow down every timer by a `pace`, since idle chatter is what costs CPU.
_PACED_CONSTANTS_MS = {
    "tinybroker.quorum.awake._TICK_MS": 100,
    "tinybroker.quorum.awake._LONGEST_STEP_MS": 125,
    "tinybroker.quorum.fetcher._LONGEST_BACKOFF_MS": 200,
    "tinybroker.quorum.peers.REDIAL_MS": 200,
    "tinybroker.quorum.peers._GREET_AGAIN_MS": 200,
}
# So that a node catches up with the metadata in many steps.
_SMALL_TRANSFERS = {
    "tinybroker.quorum.journal.FETCH_BYTES": 300,
    "tinybroker.quorum.leadership.SNAPSHOT_CHUNK_BYTES": 500,
}
FIRST_DIRECTORY, SECOND_DIRECTORY = "/data", "/more"
_ALWAYS = {
    "log.dirs": FIRST_DIRECTORY,
    "auto.create.topics.enable": False,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}


class Plan(NamedTuple):
    nodes: int = 3
    settings: dict = _ALWAYS
    constants: dict = {}  # noqa: RUF012 (never changed)
    latency_ms: float = 1
    disk_ms: float = 2
    segment_bytes: int = 1000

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
    def has_two_directories(self):
        return SECOND_DIRECTORY in self.settings["log.dirs"]


def draw_plan(random):
    nodes = random.choices((1, 2, 3, 4, 5), (4, 4, 70, 17, 5))[0]
    plan = Plan(
        nodes=nodes,
        latency_ms=random.choice((0.2, 1, 5)),
        disk_ms=random.choice((0.5, 3, 20)),
        segment_bytes=random.choice((400, 1500, 1 << 20)),
    )
    if random.random() < 0.04:
        return plan
    pace = random.choice((2, 4, 4, 4))
    constants = {name: usual_ms * pace for name, usual_ms in _PACED_CONSTANTS_MS.items()}
    if random.random() < 0.25:
        constants |= _SMALL_TRANSFERS
    plan = plan.having(_tuning(random, pace))._replace(constants=constants)
    if random.random() < 0.25:
        plan = plan.having({"log.flush.interval.messages": 1})
    if random.random() < 0.25:
        plan = plan.having({"log.dirs": f"{FIRST_DIRECTORY},{SECOND_DIRECTORY}"})
    if nodes == 5 and random.random() < 0.7:
        plan = plan.having(_FIVE_COPIES)
    return plan


_FIVE_COPIES = {
    "controller.quorum.target.voters": 5,
    "default.replication.factor": 5,
    "offsets.topic.replication.factor": 5,
    "transaction.state.log.replication.factor": 5,
    "transaction.state.log.min.isr": 3,
    "min.insync.replicas": 3,
}


def _tuning(random, pace):
    return {
        "broker.session.timeout.ms": 1000 * pace,
        "controller.quorum.election.timeout.ms": 500 * pace,
        "broker.heartbeat.interval.ms": 400 * pace,
        "controller.quorum.fetch.timeout.ms": random.choice((1000, 1500)) * pace,
        "controller.quorum.retry.backoff.ms": 20 * pace,
        "replica.fetch.wait.max.ms": 1000 * pace,
        "replica.lag.time.max.ms": random.choice((800, 2000, 6000)),
        "replica.socket.timeout.ms": random.choice((5000, 30_000)),
        "replica.fetch.max.bytes": random.choice((300, 1 << 20, 1 << 20)),
        "replica.high.watermark.checkpoint.interval.ms": random.choice((3000, 20_000)),
        "log.flush.offset.checkpoint.interval.ms": random.choice((15_000, 60_000)),
        "log.cleaner.backoff.ms": random.choice((8000, 15_000)),
        "offsets.topic.segment.bytes": random.choice((1000, 1 << 20)),
        "transaction.state.log.segment.bytes": random.choice((1500, 1 << 20)),
        "metadata.log.max.record.bytes.between.snapshots": random.choice((1500, 6000, 1 << 20)),
        "controller.quorum.replace.voter.ms": random.choice((5000, 10_000)),
        "auto.replica.repair.delay.ms": random.choice((6000, 300_000)),
        "leader.imbalance.check.interval.seconds": random.choice((5, 30)),
    }
