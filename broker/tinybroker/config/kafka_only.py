"""Kafka's broker settings that have no row in our table, and what becomes of each."""

import re
from collections.abc import Iterable

from tinybroker.config.security_settings import HOW_TO_CONVERT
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
    follower.replication.throttled.rate group.consumer.assignment.interval.ms
    group.consumer.max.assignment.interval.ms group.consumer.min.assignment.interval.ms
    group.coordinator.append.linger.ms group.coordinator.background.threads
    group.coordinator.cached.buffer.max.bytes group.coordinator.threads
    initial.broker.registration.timeout.ms inter.broker.protocol.version
    kafka.metrics.polling.interval.secs
    leader.imbalance.per.broker.percentage leader.replication.throttled.rate
    log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size log.cleaner.io.max.bytes.per.second
    log.cleaner.threads log.dir.failure.timeout.ms log.flush.scheduler.interval.ms
    log.flush.start.offset.checkpoint.interval.ms log.message.format.version log.preallocate
    log.segment.delete.delay.ms metadata.log.max.snapshot.interval.ms metadata.log.segment.bytes
    metadata.log.segment.ms metadata.max.idle.interval.ms metadata.max.retention.bytes
    metadata.max.retention.ms metrics.num.samples metrics.recording.level metrics.sample.window.ms
    num.io.threads num.network.threads num.recovery.threads.per.data.dir
    num.replica.alter.log.dirs.threads num.replica.fetchers offsets.load.buffer.size
    offsets.topic.compression.codec producer.purgatory.purge.interval.requests
    queued.max.request.bytes queued.max.requests quota.window.num quota.window.size.seconds
    replica.alter.log.dirs.io.max.bytes.per.second replica.socket.receive.buffer.bytes
    replication.quota.window.num replication.quota.window.size.seconds
    share.coordinator.state.topic.min.isr share.coordinator.state.topic.num.partitions
    share.coordinator.state.topic.replication.factor socket.connection.setup.timeout.max.ms
    socket.connection.setup.timeout.ms socket.listen.backlog.size socket.receive.buffer.bytes
    socket.send.buffer.bytes ssl.keymanager.algorithm ssl.protocol
    ssl.secure.random.implementation ssl.trustmanager.algorithm early.start.listeners
    transaction.state.log.load.buffer.size
""".split()  # noqa: SIM905
"""Accepted with any value, and logged once: they size or pace machinery that is Kafka's own."""

FIXED = {
    "connections.max.reauth.ms": "0",
    "group.coordinator.rebalance.protocols": "classic,consumer",
    "remote.log.storage.system.enable": "false",
    "transaction.two.phase.commit.enable": "false",
    "unstable.api.versions.enable": "false",
    "unstable.feature.versions.enable": "false",
}
"""Accepted only with the value that says what happens here anyway."""

UNSUPPORTED = {
    "Kerberos, OAuth and delegation tokens": (
        r"(listener\.name\..*)?(sasl\.(kerberos|oauthbearer|login)|delegation\.token)\..*"
        r"|listener\.name\..*\.(gssapi|oauthbearer)\..*"
    ),
    "Java's TLS providers": (
        r"(listener\.name\..*)?(ssl\.(provider|cipher\.suites|allow\..*)|security\.providers)"
    ),
    "tiered storage": r"(remote|log\.local|log\.remote|rsm|rlmm|follower\.fetch\.last\.tiered)\..*",
    "share groups": r"(group\.share|share|errors\.deadletterqueue)\..*",
    "the streams group protocol": r"group\.streams\..*",
    "Java plug-ins": r".*\.class(\.name)?|(kafka\.metrics|metric)\.reporters|config\.providers.*",
    "ZooKeeper": r"zookeeper\..*|broker\.id\.generation\.enable|reserved\.broker\.max\.id",
    "quotas": r"max\.connection\.creation\.rate|max\.connections\.per\.ip\.overrides",
    "client telemetry": r"telemetry\.max\.bytes",
    "Kafka's own ways to change a cluster": (
        r"controller\.quorum\.auto\.join\.enable|cordoned\.log\.dirs"
    ),
    "Kafka's internals": (
        r"(internal|controller\.performance)\..*|server\.max\.startup\.time\.ms"
        r"|unclean\.leader\.election\.interval\.ms"
        r"|group\.consumer\.(assignor\.offload\.enable|regex\.refresh\.interval\.ms)"
    ),
}
"""Refused: the feature that they belong to, and a pattern of their names."""


class UnknownSettingError(ConfigError):
    """Neither we nor Apache Kafka have a setting of this name."""


def require_harmless(name: str, text: str, supported: Iterable[str]) -> None:
    """Raise `ConfigError` unless the setting can be ignored. Its value may be a secret."""
    if name in TUNING:
        return
    if name in FIXED:
        if {item.strip() for item in text.lower().split(",")} == set(
            FIXED[name].lower().split(",")
        ):
            return
        raise ConfigError(f"The Kafka setting {name} is supported only as {FIXED[name]!r}")
    if name.endswith(("ssl.keystore.password", "ssl.truststore.password")):
        raise ConfigError(
            f"{quote(name)} is for JKS and PKCS12 stores, and only PEM is read. {HOW_TO_CONVERT}"
        )
    for feature, pattern in UNSUPPORTED.items():
        if re.fullmatch(pattern, name):
            raise ConfigError(
                f"The Kafka setting {quote(name)} is not supported: it is for {feature}"
            )
    raise UnknownSettingError(f"Unknown setting {quote(name)}{_hint(name, supported)}")


def _hint(name: str, supported: Iterable[str]) -> str:
    from tinybroker.config.topic import TopicConfig

    row = TopicConfig.SETTINGS.get(name)
    if row is not None and row.inherits is not None:
        return f". It is a setting of a topic; the broker's is {row.inherits}"
    return suggestion(name, (*supported, *TUNING, *FIXED))
