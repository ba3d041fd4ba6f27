"""A release's cluster is upgraded one node at a time, while clients write and read."""

import collections
import contextlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
from confluent_kafka import Consumer, KafkaException, Producer

from tests.support import share
from tests.support.configs import BROKER, SET, edit_request
from tests.support.processes import free_ports
from tests.support.quotas import alter_quotas_request
from tests.support.registry import Rest, avro
from tests.support.server import Server
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import connect
from tinybroker_protocol.messages import FindCoordinatorRequest
from tinybroker_protocol.messages.cluster_status_request import ClusterStatusRequest

pytestmark = pytest.mark.slow

PARTITIONS = 6
RECORDS_A_STEP = 300
SETTINGS = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
}
CLIENT = {
    "log_level": 0,
    "reconnect.backoff.max.ms": 200,
    "topic.metadata.refresh.interval.ms": 1000,
}


class Load:
    """An idempotent producer, a transactional one, and a consumer of each group protocol.

    A record's value is its number, and each client keeps to the order of its numbers.
    """

    def __init__(self, servers):
        self._settings = {**CLIENT, "bootstrap.servers": servers}
        self._stop_writing, self._stop_reading = threading.Event(), threading.Event()
        self.acknowledged = {}  # the value at each partition and offset
        self.failures = []
        self.committed = []  # the values of the transactions that committed
        self.seen = {"classic": {}, "consumer": {}}

    def __enter__(self):
        self._pool = ThreadPoolExecutor(4)
        self._writers = [self._pool.submit(each) for each in (self._write, self._transact)]
        self._readers = [self._pool.submit(self._read, protocol) for protocol in self.seen]
        return self

    def __exit__(self, *_):
        self._stop_writing.set()
        self._stop_reading.set()
        self._pool.shutdown()
        self._raise_failure()

    def wait_for(self, condition, what):
        wait_until(lambda: self._raise_failure() or condition(), what, 90)

    def see_progress(self, when):
        """Wait until every client has done some more."""
        before, transactions = self._counts(), len(self.committed)

        def progressed():
            gains = [now - then for then, now in zip(before, self._counts(), strict=True)]
            return min(gains) >= RECORDS_A_STEP and len(self.committed) >= transactions + 3

        self.wait_for(progressed, f"all clients to go on {when}")

    def finish(self):
        """Stop writing, let the consumers catch up, and return how many records were sent."""
        self._stop_writing.set()
        sent, _ = (job.result() for job in self._writers)
        self.wait_for(lambda: min(self._counts()) >= len(self.acknowledged), "the consumers")
        return sent

    def _raise_failure(self):
        for job in [*self._writers, *self._readers]:
            if job.done():
                job.result()

    def _write(self):
        producer = Producer({**self._settings, "enable.idempotence": True})
        sent = 0
        while not self._stop_writing.is_set():
            producer.produce(
                "load", b"%d" % sent, partition=sent % PARTITIONS, on_delivery=self._delivered
            )
            sent += 1
            producer.poll(0.005)
        assert producer.flush(60) == 0
        return sent

    def _delivered(self, error, message):
        if error:
            self.failures.append(error)
        else:
            self.acknowledged[message.partition(), message.offset()] = message.value()

    def _transact(self):
        """Every third is aborted. The markers pass between old nodes and new."""
        producer = Producer({**self._settings, "transactional.id": "load"})
        producer.init_transactions(60)
        number = 0
        while not self._stop_writing.is_set():
            number += 1
            producer.begin_transaction()
            for partition in range(PARTITIONS):
                producer.produce("atomic", b"%d" % number, partition=partition)
            assert producer.flush(60) == 0
            if number % 3 and _commits(producer):
                self.committed.append(b"%d" % number)
            else:
                producer.abort_transaction(60)

    def _read(self, protocol):
        group = {"group.id": protocol, "group.protocol": protocol, "auto.offset.reset": "earliest"}
        settings = {**self._settings, **group, "auto.commit.interval.ms": 100}
        with contextlib.closing(Consumer(settings)) as consumer:
            consumer.subscribe(["load"])
            while not self._stop_reading.is_set():
                for message in consumer.consume(500, 0.05):
                    if not message.error():
                        place = message.partition(), message.offset()
                        assert (
                            self.seen[protocol].setdefault(place, message.value())
                            == message.value()
                        )

    def _counts(self):
        return [len(self.acknowledged), *map(len, self.seen.values())]


def _commits(producer):
    try:
        producer.commit_transaction(60)
    except KafkaException as error:
        if error.args[0].txn_requires_abort():
            return False
        raise
    return True


def status(node):
    with Connection(node.bootstrap_servers) as connection:
        return connection.call(ClusterStatusRequest())


def is_healthy(node):
    found = status(node)
    voters = [each for each in found.nodes if each.voter and each.reachable and not each.fenced]
    return len(voters) == 3 and found.spare_nodes == 1 and not found.unsettled


def runs(node, release):
    return any(
        each.path.startswith(str(release.packages))
        for each in psutil.Process(node.process.pid).memory_maps()
    )


@pytest.fixture
def start(tmp_path):
    """Starts node 1, 2 or 3 on its own port and directory: of a release, or of today's code."""
    ports = free_ports(3)
    with contextlib.ExitStack() as stack:

        def start(node_id, release=None):
            node = Server(
                tmp_path / str(node_id),
                port=ports[node_id - 1],
                join=f"127.0.0.1:{ports[0]}" if node_id > 1 else None,
                settings={"node.id": node_id, **SETTINGS},
                env=release.env if release else None,
            )
            return stack.enter_context(node)

        yield start


@pytest.mark.parametrize("controller", ["first", "last"])
def test_nothing_is_lost_or_duplicated(release, start, controller):
    """With the controller last, new nodes follow an old one; with it first, it changes early."""
    nodes = {node_id: start(node_id, release) for node_id in (1, 2, 3)}
    servers = ",".join(node.bootstrap_servers for node in nodes.values())
    wait_until(lambda: is_healthy(nodes[1]), "three voters")
    with connect(servers) as client:
        for topic in ("load", "atomic"):
            client.create_topic(topic, partitions=PARTITIONS, replication_factor=3)

    with Load(servers) as load:
        load.see_progress("before the upgrade")
        leader = status(nodes[1]).controller_id
        for node_id in sorted(nodes, key=leader.__eq__, reverse=controller == "first"):
            assert runs(nodes[node_id], release)
            assert nodes[node_id].terminate() == 0
            load.see_progress(f"without node {node_id}")
            node = nodes[node_id] = start(node_id)
            assert not runs(node, release)
            load.wait_for(partial(is_healthy, node), f"node {node_id} to catch up")
            with connect(node.bootstrap_servers) as client:
                client.create_topic(f"after-{node_id}", partitions=3, replication_factor=3)
                for partition in range(3):
                    assert client.log(f"after-{node_id}", partition=partition).append(b"") == 0
            load.see_progress(f"with node {node_id} upgraded")
        sent = load.finish()

    assert load.failures == []
    stored = {}
    with connect(servers) as client:
        for partition in range(PARTITIONS):
            records = client.log("load", partition=partition).read(0)
            assert [int(r.value) for r in records] == list(range(partition, sent, PARTITIONS))
            stored.update({(partition, r.offset): r.value for r in records})
            log = client.log("atomic", partition=partition)
            wait_until(lambda log=log: len(log.read(0)) >= len(load.committed), "the markers")
            assert [r.value for r in log.read(0)] == load.committed
    assert load.acknowledged == stored
    assert load.seen == {"classic": stored, "consumer": stored}
    ends = collections.Counter(partition for partition, _ in stored)
    for group in load.seen:
        printed = release.command("groups", "describe", group, "--json", "--bootstrap", servers)
        assert {p["partition"]: p["committed"] for p in json.loads(printed)["partitions"]} == ends
    for node in nodes.values():
        assert "Traceback" not in node.log


def test_a_hanging_transaction_of_a_mixed_cluster_is_aborted_once_all_are_upgraded(release, start):
    nodes = [start(1), start(2, release), start(3, release)]
    servers = ",".join(node.bootstrap_servers for node in nodes)
    wait_until(lambda: is_healthy(nodes[0]), "three voters")
    producer = Producer({**CLIENT, "bootstrap.servers": servers, "transactional.id": "lost"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("atomic", b"hanging", partition=0)
    assert producer.flush(60) == 0
    for node in nodes:
        node.kill()
    for node in nodes:
        for folder in node.data_dir.glob("__transaction_state-*"):
            shutil.rmtree(folder)
        node.start(wait=False)
    for node in nodes:
        node.wait_until_ready()

    with connect(servers) as client:
        log = client.log("atomic")
        log.append(b"after")
        for node_id in (2, 3):
            wait_until(lambda: is_healthy(nodes[0]), "all replicas to be in sync")
            assert nodes[node_id - 1].terminate() == 0
            start(node_id)

        records = wait_until(lambda: log.read(0), "the abort")
        assert [record.value for record in records] == [b"after"]


def test_the_registry_waits_for_the_last_node_to_be_upgraded(release, start):
    """The controller is old, so it records of no node what that can read."""
    old, new = start(1, release), start(2)
    rest = Rest(f"http://{new.bootstrap_servers}")
    refusal = rest.reply("POST", "/subjects/a/versions", {"schema": avro("id")})
    assert refusal.status == 500 and "node 1 has been upgraded" in refusal.body["message"]
    assert old.terminate() == 0
    start(1)
    assert rest.register("a", avro("id")) == 1


def test_quotas_wait_for_the_last_node_to_be_upgraded(release, start):
    old, new = start(1, release), start(2)
    request = alter_quotas_request({"user": "alice"}, producer_byte_rate=1024)
    with Connection(new.bootstrap_servers) as admin:
        assert "node 1 has been upgraded" in admin.call(request).entries[0].error_message
        assert old.terminate() == 0
        start(1)
        assert not admin.call(request).entries[0].error_code


def test_a_setting_that_an_old_node_would_refuse_waits_for_its_upgrade(release, start):
    new, old = start(1), start(2, release)
    request = edit_request(BROKER, "", ("log.local.retention.ms", SET, "-2"))
    with Connection(new.bootstrap_servers) as admin:
        assert "node 2 has been upgraded" in admin.call(request).responses[0].error_message
        assert old.terminate() == 0
        start(2)
        assert not admin.call(request).responses[0].error_code


def test_share_groups_wait_for_the_last_node_to_be_upgraded(release, start):
    """An old node would ignore a share group's records if it came to coordinate the group."""
    old, new = start(1, release), start(2)
    names = [f"workers-{number}" for number in range(20)]
    find = FindCoordinatorRequest(coordinator_keys=names)

    def join():
        with Connection(new.bootstrap_servers) as connection:
            own = [each.key for each in connection.call(find).coordinators if each.node_id == 2]
            return own and connection.call(share.heartbeat_request(own[0], "a", 0, ["jobs"]))

    def is_refused():
        response = join()
        assert not response or response.error_code
        return response and "node 1 has been upgraded" in (response.error_message or "")

    wait_until(is_refused, "a refusal that names the old node")
    assert old.terminate() == 0
    start(1)
    wait_until(lambda: (response := join()) and not response.error_code, "a share group")
