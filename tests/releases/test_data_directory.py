"""The data directory of a release's three-node cluster opens whole in today's code."""

import re
from types import SimpleNamespace

import pytest

from tests.releases.remote_cluster import RemoteCluster
from tests.support import groups
from tests.support.batches import batch
from tests.support.topics import Topic, creatable, produce_request
from tests.support.transactions import OLD_ADD_PARTITIONS, OLD_END_TXN, OLD_PRODUCE, Producer
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import BrokerError, Cluster, TinybrokerError, connect
from tinybroker_protocol.messages import incremental_alter_configs_request as altering
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest
from tinybroker_protocol.messages.describe_configs_request import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.list_groups_request import ListGroupsRequest
from tinybroker_protocol.messages.list_transactions_request import ListTransactionsRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest
from tinybroker_protocol.messages.sasl_authenticate_request import SaslAuthenticateRequest
from tinybroker_protocol.messages.sasl_handshake_request import SaslHandshakeRequest

LONG_MS = 900_000  # so that no session or transaction runs out between the two clusters
OPTIONS = {
    "nodes": 3,
    "users": {"admin": "admin-secret"},
    "broker_config": {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin",
        "offsets.topic.num.partitions": 3,
        "transaction.state.log.num.partitions": 3,
        "group.consumer.max.session.timeout.ms": LONG_MS,
        "group.consumer.session.timeout.ms": LONG_MS,
        "metadata.log.max.record.bytes.between.snapshots": 1500,
        "auto.create.topics.enable": False,
    },
}
TOPIC, BROKER, GROUP = 2, 4, 32
DYNAMIC_SETTINGS = [
    (TOPIC, "plain", "max.message.bytes", "77777"),
    (BROKER, "", "log.cleaner.backoff.ms", "77001"),
    (BROKER, "2", "max.connections", "777"),
    (GROUP, "modern", "consumer.heartbeat.interval.ms", "7007"),
]
CODECS = ("gzip", "snappy", "lz4", "zstd")
PLAIN_RECORDS = 30
JOIN_AT_ONCE = 3  # the last version in which a member needs no id to join


def login(name, password, mechanism="PLAIN"):
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": mechanism,
        "sasl.username": name,
        "sasl.password": password,
    }


ADMIN = login("admin", "admin-secret")


def call(address, request, version=None):
    with Connection(address) as connection:
        connection.call(SaslHandshakeRequest(mechanism="PLAIN"))
        connection.call(SaslAuthenticateRequest(auth_bytes=b"\0admin\0admin-secret"))
        return connection.call(request, version)


def ask(servers, request, version=None):
    """The answer of the first node that takes the request without any error."""
    answers = {}

    def accepted():
        for address in servers.split(","):
            answer = answers[address] = call(address, request, version)
            if not re.search(r"error_code=-?[1-9]", repr(answer)):
                return answer
        return None

    try:
        return wait_until(accepted, f"a node to take {request}", 30)
    except AssertionError as error:
        raise AssertionError(f"{error}; the nodes said {answers}") from None


def create(servers, name, partitions=1, config=None):
    request = CreateTopicsRequest(
        topics=[creatable(name, partitions, 3, config)], timeout_ms=30_000
    )
    return Topic(name, ask(servers, request).topics[0].topic_id, range(partitions))


def begin(servers, name, topic):
    """Open a transaction that holds one record, whose value is the transaction's name."""
    producer = Producer(name)
    ask(servers, producer.find(), 3)
    producer.adopt(ask(servers, producer.init(LONG_MS)))
    write(servers, producer, topic)
    return producer


def write(servers, producer, topic):
    ask(servers, producer.add(topic), OLD_ADD_PARTITIONS)
    ask(servers, producer.produce(topic, producer.name.encode()), OLD_PRODUCE)


def join_classic(servers, group, topic):
    ask(servers, FindCoordinatorRequest(key=group), 3)
    protocols = {"range": groups.subscription(topic.name)}
    request = groups.join_request(group, protocols=protocols, session_timeout_ms=LONG_MS)
    joined = ask(servers, request, JOIN_AT_ONCE)
    share = groups.assignment({topic.name: list(topic.partitions)})
    ask(servers, groups.sync_request(group, joined, {joined.member_id: share}))
    return joined


def join_modern(servers, group, topic):
    return ask(servers, groups.consumer_join_request(group, "the-member", [topic.name]))


def fill_and_reset(old, servers, written):
    topic = create(servers, "before-reset")
    join_classic(servers, "classic-before-reset", topic)
    join_modern(servers, "modern-before-reset", topic)
    ask(servers, groups.commit_request("offsets-before-reset", topic, {0: 1}))
    ended = begin(servers, "ended-before-reset", topic)
    ask(servers, ended.end(commit=True), OLD_END_TXN)
    written.outlived_reset = [ended, begin(servers, "open-before-reset", topic)]
    old.evaluate("cluster.reset()")


def fill_topics(old, servers, written):
    written.plain = create(servers, "plain", 3, {"retention.ms": "-1"})
    written.idempotent = Producer(None).adopt(ask(servers, Producer(None).init()))
    written.last_batch = batch(b"once", producer=(written.idempotent.id, 0, 0))
    ask(servers, produce_request(written.plain, {1: written.last_batch}))
    create(servers, "segments", config={"retention.ms": "-1", "internal.segment.bytes": "300"})
    create(servers, "compacted", config={"cleanup.policy": "compact"})
    with connect(servers, security=ADMIN) as client:
        for n in range(PLAIN_RECORDS):
            client.log("segments").append(
                b"v%d" % n, key=b"k", headers={"h": b"%d" % n}, timestamp_ms=n
            )
        for key, value in [(b"a", b"old"), (b"b", b"only"), (b"a", b"new"), (b"c", None)]:
            client.log("compacted").append(value, key=key)
        for codec in CODECS:
            create(servers, codec, config={"compression.type": codec})
            client.log(codec).append(codec.encode() * 100)
    old.evaluate("cluster.compact('compacted')")


def fill_coordinators(servers, written):
    plain = written.plain
    written.classic = join_classic(servers, "classic", plain)
    member = written.classic.member_id, written.classic.generation_id
    ask(servers, groups.commit_request("classic", plain, {0: 4, 2: 5}, *member))
    written.modern = join_modern(servers, "modern", plain)
    member = written.modern.member_id, written.modern.member_epoch
    ask(servers, groups.commit_request("modern", plain, {1: 6}, *member))

    written.atomic = create(servers, "atomic")
    for name, commit, offset in [("committed", True, 7), ("aborted", False, 8), ("open", None, 9)]:
        producer = begin(servers, name, written.atomic)
        ask(servers, producer.add_offsets(f"of-{name}"))
        request = groups.txn_commit_request(f"of-{name}", plain, {0: offset}, **producer.identity)
        ask(servers, request, 4)
        if commit is not None:
            ask(servers, producer.end(commit), OLD_END_TXN)
            wait_until(lambda each=producer: state_of(servers, each).startswith("Complete"))
    written.open = producer


def state_of(servers, producer):
    return ask(servers, producer.describe()).transaction_states[0].transaction_state


def fill_settings(release, servers, directory):
    for kind, resource, name, value in DYNAMIC_SETTINGS:
        change = altering.AlterConfigsResource(
            resource_type=kind,
            resource_name=resource,
            configs=[altering.AlterableConfig(name=name, value=value)],
        )
        ask(servers, altering.IncrementalAlterConfigsRequest(resources=[change]))
    properties = directory / "admin.properties"
    properties.write_text("".join(f"{name}={value}\n" for name, value in ADMIN.items()))
    where = ["--bootstrap", servers, "--command-config", properties]
    release.command("users", "add", "alice", *where, stdin="alice-secret\n")
    release.command(
        "acls", "add", "alice", "--operation", "read", "--topic", "seg", "--prefixed", *where
    )


def placement(servers):
    answer = ask(servers, MetadataRequest(topics=None))
    return answer.cluster_id, {
        (topic.name, topic.topic_id, each.partition_index): each.replica_nodes
        for topic in answer.topics
        for each in topic.partitions
    }


@pytest.fixture(scope="module", params=["kill", pytest.param("stop", marks=pytest.mark.slow)])
def written(request, release, tmp_path_factory):
    """What the release was given, before its nodes were killed or stopped."""
    directory = tmp_path_factory.mktemp("release")
    written = SimpleNamespace(data_dir=str(directory / "data"))
    with RemoteCluster(release, data_dir=written.data_dir, **OPTIONS) as old:
        assert old.evaluate("tinybroker.__file__").startswith(str(release.packages))
        servers = old.evaluate("cluster.bootstrap_servers")
        fill_and_reset(old, servers, written)
        fill_topics(old, servers, written)
        old.evaluate("cluster.leader('segments').restart()")  # so that logs hold a later epoch
        old.evaluate("cluster.wait_until_healthy()")
        fill_coordinators(servers, written)
        fill_settings(release, servers, directory)
        written.placement = placement(servers)
        old.evaluate(f"[node.{request.param}() for node in cluster.nodes]")
    return written


@pytest.fixture(scope="module")
def cluster(written):
    with Cluster(data_dir=written.data_dir, **OPTIONS) as cluster:
        cluster.wait_until_healthy(timeout=60)
        yield cluster


@pytest.fixture
def servers(cluster):
    return cluster.bootstrap_servers


def values(cluster, topic, **options):
    return [record.value for record in cluster.records(topic, **options)]


def listed(cluster, request):
    """Each node's answer, once it has loaded its part."""

    def answers():
        found = [call(node.address, request) for node in cluster.nodes]
        return not any(each.error_code for each in found) and found

    return wait_until(answers, "the coordinators to load")


def test_the_cluster_keeps_its_id_and_its_topics_their_ids_and_replicas(written, servers):
    assert placement(servers) == written.placement
    assert "before-reset" not in {name for name, _, _ in written.placement[1]}


def test_records_are_whole(cluster):
    assert [
        (r.offset, r.key, r.value, r.timestamp_ms, r.headers) for r in cluster.records("segments")
    ] == [(n, b"k", b"v%d" % n, n, (("h", b"%d" % n),)) for n in range(PLAIN_RECORDS)]
    for codec in CODECS:
        assert values(cluster, codec) == [codec.encode() * 100]


def test_a_compacted_topic_keeps_its_offsets_and_is_compacted_again(cluster):
    def found():
        return [(r.offset, r.key, r.value) for r in cluster.records("compacted")]

    assert found() == [(1, b"b", b"only"), (2, b"a", b"new"), (3, b"c", None)]
    cluster.log("compacted").append(b"newer", key=b"a")
    cluster.compact("compacted")
    assert found() == [(1, b"b", b"only"), (3, b"c", None), (4, b"a", b"newer")]


def test_a_batch_that_is_sent_again_is_still_known_and_producer_ids_are_not_reused(
    written, cluster, servers
):
    ask(servers, produce_request(written.plain, {1: written.last_batch}))
    assert values(cluster, "plain") == [b"once"]
    used = [written.idempotent, written.open, *written.outlived_reset]
    assert ask(servers, Producer(None).init()).producer_id > max(each.id for each in used)


def test_groups_of_both_protocols_keep_their_members_and_offsets(written, cluster, servers):
    assert cluster.committed("classic") == {("plain", 0): 4, ("plain", 2): 5}
    synced = ask(servers, groups.sync_request("classic", written.classic))
    assert groups.read_assignment(synced.assignment) == {"plain": [0, 1, 2]}

    assert cluster.committed("modern") == {("plain", 1): 6}
    member, epoch = written.modern.member_id, written.modern.member_epoch
    owned = {written.plain.id: [0, 1, 2]}
    assert groups.assigned_in(written.modern) == owned
    beat = ask(servers, groups.consumer_heartbeat_request("modern", member, epoch, owned))
    assert beat.member_epoch == epoch
    assert groups.assigned_in(beat) in (None, owned)


def test_transactions_keep_their_outcomes_and_an_open_one_can_commit(written, cluster, servers):
    states = [state_of(servers, Producer(name)) for name in ("committed", "aborted", "open")]
    assert states == ["CompleteCommit", "CompleteAbort", "Ongoing"]
    everything = values(cluster, "atomic", isolation_level="read_uncommitted")
    assert everything == [b"committed", b"aborted", b"open"]
    assert values(cluster, "atomic") == [b"committed"]
    assert cluster.committed("of-committed") == {("plain", 0): 7}
    assert cluster.committed("of-aborted") == {}
    assert groups.offsets_in(ask(servers, groups.fetch_offsets_request("of-open"))) == {}

    ask(servers, written.open.end(commit=True), OLD_END_TXN)
    assert [r.value for r in cluster.wait_for_records("atomic", 2)] == [b"committed", b"open"]
    assert wait_until(lambda: cluster.committed("of-open")) == {("plain", 0): 9}


def test_what_a_reset_dropped_stays_hidden_and_its_producers_carry_on(written, cluster, servers):
    found = {g.group_id for each in listed(cluster, ListGroupsRequest()) for g in each.groups}
    assert {"classic", "modern"} <= found
    assert not [name for name in found if name.endswith("before-reset")]
    assert cluster.committed("offsets-before-reset") == {}
    answers = listed(cluster, ListTransactionsRequest())
    found = {t.transactional_id for each in answers for t in each.transaction_states}
    assert found == {"committed", "aborted", "open"}

    topic = create(servers, "after-reset")
    for producer in written.outlived_reset:
        write(servers, producer, topic)
        ask(servers, producer.end(commit=True), OLD_END_TXN)
    names = [each.name.encode() for each in written.outlived_reset]
    assert [record.value for record in cluster.wait_for_records(topic.name, 2)] == names


@pytest.mark.parametrize(("kind", "resource", "name", "value"), DYNAMIC_SETTINGS)
def test_dynamic_settings_are_kept(cluster, kind, resource, name, value):
    asked = DescribeConfigsResource(
        resource_type=kind, resource_name=resource, configuration_keys=[name]
    )
    (result,) = ask(cluster.node(2).address, DescribeConfigsRequest(resources=[asked])).results
    assert [(each.name, each.value) for each in result.configs] == [(name, value)]


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_stored_user_logs_in_and_may_do_only_what_the_acls_allow(servers, mechanism):
    with connect(servers, security=login("alice", "alice-secret", mechanism)) as client:
        assert len(client.log("segments").read(0)) == PLAIN_RECORDS
        with pytest.raises(BrokerError) as refusal:
            client.log("plain").read(0)
        assert refusal.value.name == "TOPIC_AUTHORIZATION_FAILED"
    with pytest.raises(TinybrokerError, match=r"(?i)authenticat|password|log in"):
        connect(servers, security=login("alice", "wrong", mechanism)).close()


def test_a_follower_has_the_records_too(cluster):
    cluster.leader("segments").kill()
    try:
        assert values(cluster, "segments") == [b"v%d" % n for n in range(PLAIN_RECORDS)]
    finally:
        cluster.heal()
