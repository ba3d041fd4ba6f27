"""Kafka's broker settings that have no row in our table, and what becomes of each."""

import re
from collections.abc import Iterable

from tinybroker.config.setting import ConfigError, quote
from tinybroker.config.table import suggestion

TUNING = """
    add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms
    alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds
    background.threads controller.quorum.append.linger.ms controller.quorum.fetch.max.bytes
    controller.quorum.election.backoff.max.ms
    controller.quorum.fetch.snapshot.max.bytes controller.quota.window.num
    controller.quota.window.size.seconds controller.socket.timeout.ms
    delete.records.purgatory.purge.interval.requests fetch.purgatory.purge.interval.requests
    group.consumer.assignment.interval.ms
    group.consumer.max.assignment.interval.ms group.consumer.min.assignment.interval.ms
    group.coordinator.append.linger.ms group.coordinator.background.threads
    group.coordinator.cached.buffer.max.bytes group.coordinator.threads
    initial.broker.registration.timeout.ms inter.broker.protocol.version
    kafka.metrics.polling.interval.secs
    leader.imbalance.per.broker.percentage
    log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size log.cleaner.io.max.bytes.per.second
    log.cleaner.threads log.dir.failure.timeout.ms log.flush.scheduler.interval.ms
    log.flush.start.offset.checkpoint.interval.ms log.message.format.version log.preallocate
    log.segment.delete.delay.ms metadata.log.max.snapshot.interval.ms metadata.log.segment.bytes
    metadata.log.segment.ms metadata.max.idle.interval.ms metadata.max.retention.bytes
    metadata.max.retention.ms metrics.num.samples metrics.recording.level metrics.sample.window.ms
    num.io.threads num.network.threads num.recovery.threads.per.data.dir
    num.replica.alter.log.dirs.threads num.replica.fetchers offsets.load.buffer.size
    offsets.topic.compression.codec producer.purgatory.purge.interval.requests
    queued.max.request.bytes queued.max.requests
    replica.alter.log.dirs.io.max.bytes.per.second replica.socket.receive.buffer.bytes
    share.coordinator.state.topic.min.isr share.coordinator.state.topic.num.partitions
    share.coordinator.state.topic.replication.factor socket.connection.setup.timeout.max.ms
    socket.connection.setup.timeout.ms socket.listen.backlog.size socket.receive.buffer.bytes
    socket.send.buffer.bytes ssl.keymanager.algorithm ssl.protocol
    ssl.secure.random.implementation ssl.trustmanager.algorithm early.start.listeners
    transaction.state.log.load.buffer.size
    group.share.assignment.interval.ms group.share.max.assignment.interval.ms
    group.share.min.assignment.interval.ms group.share.assignor.offload.enable
    share.coordinator.append.linger.ms share.coordinator.cached.buffer.max.bytes
    share.coordinator.cold.partition.snapshot.interval.ms share.coordinator.load.buffer.size
    share.coordinator.snapshot.update.records.per.snapshot share.coordinator.threads
    share.coordinator.state.topic.compression.codec share.coordinator.state.topic.prune.interval.ms
    share.coordinator.state.topic.segment.bytes share.coordinator.write.timeout.ms
    share.fetch.purgatory.purge.interval.requests group.share.initialize.retry.interval.ms
""".split()  # noqa: SIM905
"""Accepted with any value, and logged once: they size or pace machinery that is Kafka's own."""

FIXED = {
    "connections.max.reauth.ms": "0",
    "controller.quorum.auto.join.enable": "false",
    "max.connection.creation.rate": "2147483647",
    "group.coordinator.rebalance.protocols": "classic,consumer",
    "group.share.enable": "true",
    "group.share.dlq.manager.class.name": (
        "org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager"
    ),
    "group.share.persister.class.name": (
        "org.apache.kafka.server.share.persister.DefaultStatePersister"
    ),
    "metric.reporters": "org.apache.kafka.common.metrics.JmxReporter",
    "principal.builder.class": (
        "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"
    ),
    "remote.log.storage.system.enable": "false",
    "transaction.two.phase.commit.enable": "false",
    "unstable.api.versions.enable": "false",
    "unstable.feature.versions.enable": "false",
}
"""Accepted only with the value that says what happens here anyway."""

# As in Kafka, share groups are served whether listed or not. Clients learn that streams is not.
_OTHER_PROTOCOLS = {"share", "streams"}

IDLE = {
    "Kerberos and OAuth": (
        r"sasl\.(kerberos|oauthbearer|login\.(refresh|retry|connect|read))\..*"
        r"|(gssapi|oauthbearer)\..*"
    ),
    "the lifetime of delegation tokens": r"delegation\.token\.(max|expiry)\..*",
    "changing certificates without a restart": r"ssl\.allow\.(dn|san)\.changes",
    "tiered storage": r"(remote|log\.local|log\.remote|rsm|rlmm|follower\.fetch\.last\.tiered)\..*",
    "dead letter queues": r"errors\.deadletterqueue\..*",
    "the streams group protocol": r"group\.streams\..*",
    "client telemetry": r"telemetry\.max\.bytes",
    "Kafka's internals": (
        r"(internal\.metadata|controller\.performance)\..*|server\.max\.startup\.time\.ms"
        r"|unclean\.leader\.election\.interval\.ms"
        r"|group\.consumer\.(assignor\.offload\.enable|regex\.refresh\.interval\.ms)"
    ),
}
"""Accepted with any value, and logged once: they only tune a feature that is never on here."""

UNSUPPORTED = {
    "delegation tokens": r"delegation\.token\..*",
    "Java's TLS providers": r"ssl\.(provider|cipher\.suites)|security\.providers",
    "Java plug-ins": r".*\.class(\.name)?|(kafka\.metrics|metric)\.reporters|config\.providers.*",
    "ZooKeeper": r"zookeeper\..*|broker\.id\.generation\.enable|reserved\.broker\.max\.id",
    "connection quotas": r"max\.connections\.per\.ip\.overrides",
    "Kafka's own ways to change a cluster": r"cordoned\.log\.dirs",
}
"""Refused unless empty: the feature that they belong to, and a pattern of their names."""

_TOPIC_SYNONYMS = """
    cleanup.policy=log.cleanup.policy delete.retention.ms=log.cleaner.delete.retention.ms
    flush.messages=log.flush.interval.messages flush.ms=log.flush.interval.ms
    index.interval.bytes=log.index.interval.bytes
    max.compaction.lag.ms=log.cleaner.max.compaction.lag.ms max.message.bytes=message.max.bytes
    message.timestamp.after.max.ms=log.message.timestamp.after.max.ms
    message.timestamp.before.max.ms=log.message.timestamp.before.max.ms
    message.timestamp.type=log.message.timestamp.type
    min.cleanable.dirty.ratio=log.cleaner.min.cleanable.ratio
    min.compaction.lag.ms=log.cleaner.min.compaction.lag.ms retention.bytes=log.retention.bytes
    retention.ms=log.retention.ms segment.bytes=log.segment.bytes
    segment.index.bytes=log.index.size.max.bytes segment.jitter.ms=log.roll.jitter.ms
    segment.ms=log.roll.ms
"""
OF_A_TOPIC = dict(pair.split("=") for pair in _TOPIC_SYNONYMS.split())
"""Refused: the name that a topic has for a setting, and the broker's name for it."""


class UnknownSettingError(ConfigError):
    """Neither we nor Apache Kafka have a setting of this name."""


def require_harmless(name: str, text: str, supported: Iterable[str]) -> None:
    """Raise `ConfigError` unless the setting can be ignored. Its value may be a secret."""
    bare = re.sub(r"^listener\.name\.[\w-]+\.((plain|scram-sha-\d+)\.)?", "", name)
    if bare in FIXED:
        given = {item.strip() for item in text.lower().split(",")} - {"", *_OTHER_PROTOCOLS}
        if not text.strip() or given == set(FIXED[bare].lower().split(",")):
            return
        raise ConfigError(f"The Kafka setting {name} is supported only as {FIXED[bare]!r}")
    if bare in TUNING or any(re.fullmatch(pattern, bare) for pattern in IDLE.values()):
        return
    for feature, pattern in UNSUPPORTED.items():
        if re.fullmatch(pattern, bare):
            if not text.strip():
                return
            raise ConfigError(
                f"The Kafka setting {quote(name)} is not supported: it is for {feature}"
            )
    raise UnknownSettingError(f"Unknown setting {quote(name)}{_hint(name, supported)}")


def is_harmless(name: str, text: str) -> bool:
    try:
        require_harmless(name, text, ())
    except ConfigError:
        return False
    return True


def _hint(name: str, supported: Iterable[str]) -> str:
    if name in OF_A_TOPIC:
        return f". It is a setting of a topic; the broker's is {OF_A_TOPIC[name]}"
    return suggestion(name, (*supported, *TUNING, *FIXED))
