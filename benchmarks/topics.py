"""Topics and requests that all three brokers understand."""

import contextlib
import random
import time
from collections.abc import Iterable, Iterator

from benchmarks.peers import Peer
from tests.support.names import unique_name
from tests.support.topics import Topic, creatable, produce_request
from tests.support.wire import Connection
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic

PRODUCE_VERSION = 9
FETCH_VERSION = 12
RETRY_S = 0.001
PATIENCE_S = 120


def batch(record_bytes: int, count: int = 1) -> bytes:
    source, now_ms = random.Random(0), int(time.time() * 1000)
    return records.build_batch(
        [records.Record(None, source.randbytes(record_bytes), now_ms) for _ in range(count)]
    )


def attempts() -> Iterator[None]:
    """Loop until the caller breaks out, a millisecond apart."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        yield
        time.sleep(RETRY_S)
    raise TimeoutError(f"no success in {PATIENCE_S} s")


def create(peer: Peer, partitions: int = 1) -> Topic:
    """With a replica on every node, of which a majority must be in sync."""
    nodes = len(peer.addresses)
    config = {"min.insync.replicas": "2"} if nodes > 1 else None
    wanted = creatable(unique_name("bench"), partitions, nodes, config)
    for _ in attempts():
        with contextlib.suppress(OSError), Connection(peer.addresses[0]) as connection:
            request = CreateTopicsRequest(topics=[wanted], timeout_ms=PATIENCE_S * 1000)
            (result,) = connection.call(request).topics
            if result.error_code == ErrorCode.NONE:
                break
    return Topic(wanted.name, result.topic_id, range(partitions))


def leaders(address: str, topic: Topic, timeout_s: float = 60) -> dict[int, int]:
    """The leader's id for each partition that has one."""
    request = MetadataRequest(
        topics=[MetadataRequestTopic(name=topic.name)], allow_auto_topic_creation=False
    )
    with Connection(address, timeout=timeout_s) as connection:
        (answer,) = connection.call(request, 12).topics
    return {p.partition_index: p.leader_id for p in answer.partitions if p.leader_id >= 0}


def address_of(peer: Peer, node_id: int) -> str:
    return peer.addresses[0 if len(peer.addresses) == 1 else node_id - 1]


def try_writes(address: str, topic: Topic, partitions: Iterable[int]) -> set[int]:
    """Write one record to each partition with `acks=all`, and return those that took it."""
    request = produce_request(topic, dict.fromkeys(partitions, batch(100)))
    with Connection(address) as connection:
        (answer,) = connection.call(request, PRODUCE_VERSION).responses
    return {each.index for each in answer.partition_responses if not each.error_code}


def write_to_all(peer: Peer, topic: Topic, *, avoid: int | None = None) -> None:
    """Return once every partition has acknowledged a record. The node `avoid` is never asked."""
    guide = peer.addresses[1 if avoid == 1 else 0]
    unwritten = set(topic.partitions)
    for _ in attempts():
        led = leaders(guide, topic)
        for node_id in set(led.values()) - {avoid}:
            if partitions := [index for index in unwritten if led.get(index) == node_id]:
                with contextlib.suppress(OSError):
                    unwritten -= try_writes(address_of(peer, node_id), topic, partitions)
        if not unwritten:
            return


@contextlib.contextmanager
def scratch(peer: Peer, partitions: int = 1) -> Iterator[tuple[Topic, str]]:
    """A topic that is ready for writes, and the address of its first partition's leader."""
    topic = create(peer, partitions)
    write_to_all(peer, topic)
    yield topic, address_of(peer, leaders(peer.addresses[0], topic)[0])
    delete(peer, topic)


def delete(peer: Peer, topic: Topic) -> None:
    with Connection(peer.addresses[0]) as connection:
        connection.call(DeleteTopicsRequest(topic_names=[topic.name], timeout_ms=60_000), 5)
