"""A small data directory with something of every stored kind.

When the format version rises, keep one more: `python -m tests.formats.sample tests/formats/vN.tgz`.
The archives of earlier versions never change.
"""

import shutil
import sys
import tarfile
import tempfile

from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.processes import run
from tests.support.server import Server
from tests.support.waiting import wait_until
from tinybroker import connect

FOREVER = {"retention.ms": -1}
COMPACTED = {"cleanup.policy": "compact", "max.compaction.lag.ms": 100}
SETTINGS = {
    "log.cleaner.backoff.ms": 100,
    "log.initial.task.delay.ms": 0,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "offsets.retention.minutes": 2**31 - 1,
    "metadata.log.max.record.bytes.between.snapshots": 1500,
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}


def command(server, *arguments, stdin=""):
    program = [sys.executable, "-m", "tinybroker", *arguments]
    return run([*program, "--bootstrap", server.bootstrap_servers], stdin=stdin).stdout


def fill(server, client):
    client.create_topic("plain", partitions=2, config={**FOREVER, "internal.segment.bytes": 300})
    for number in range(10):
        client.log("plain").append(
            b"value %d" % number, key=b"key", headers={"n": b"%d" % number}, timestamp_ms=number
        )
    client.create_topic("compacted", config=COMPACTED)
    for key, value in [(b"a", b"old"), (b"b", b"only"), (b"a", b"new")]:
        client.log("compacted").append(value, key=key)
    wait_until(lambda: len(client.log("compacted").read(0)) == 2, "compaction")

    client.create_topic("atomic", config=FOREVER)
    servers = {"bootstrap.servers": server.bootstrap_servers}
    producer = Producer({**servers, "transactional.id": "writer", "compression.type": "zstd"})
    producer.init_transactions()
    for value, end in [
        ("kept", producer.commit_transaction),
        ("undone", producer.abort_transaction),
    ]:
        producer.begin_transaction()
        producer.produce("atomic", value * 100)
        producer.flush()
        end()

    for protocol in ("classic", "consumer"):
        settings = {"group.id": protocol, "group.protocol": protocol, "enable.auto.commit": False}
        consumer = Consumer({**servers, **settings, "auto.offset.reset": "earliest"})
        consumer.subscribe(["plain"])
        assert consumer.poll(60) is not None
        consumer.commit(offsets=[TopicPartition("plain", 0, 4)], asynchronous=False)
        consumer.close()

    command(server, "users", "add", "alice", stdin="sample-password\n")
    command(server, "acls", "add", "alice", "--operation", "read", "--topic", "plain")
    server.terminate()
    server.start()
    client.log("plain", partition=1).append(b"in a later epoch")


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    directory = tempfile.mkdtemp()
    with Server(directory, settings=SETTINGS) as node, connect(node.bootstrap_servers) as writer:
        fill(node, writer)
        node.terminate()
    with tarfile.open(sys.argv[1], "w:gz") as archive:
        archive.add(node.data_dir, "data", filter=_anonymous)
    shutil.rmtree(directory)
