"""Ways to fill a broker, each with probes: requests that touch only one thing in the crowd."""

import itertools
import random
import resource
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks import raw_load, topics
from benchmarks.peers import Tinybroker
from benchmarks.throughput import BATCHES, LARGE
from tests.compat.differential.answers import error_codes
from tests.support import groups as requests
from tests.support.names import unique_name
from tests.support.topics import (
    Topic,
    creatable,
    fetch_request,
    list_offsets_request,
    produce_request,
)
from tests.support.transactions import FIND_ONE_COORDINATOR, READ_COMMITTED, Producer
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol import records
from tinybroker_protocol.messages.create_topics_request import CreateTopicsRequest
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest, DeleteTopicState
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest, MetadataRequestTopic

Probe = Callable[[], object]
Probes = dict[str, Probe]

_HOUR_MS = 3_600_000
# Members of groups must outlast the run without a word.
SETTINGS = {
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.max.session.timeout.ms": _HOUR_MS,
    "group.consumer.session.timeout.ms": _HOUR_MS,
}
_PATIENCE_MS = 900_000
_PARTITIONS_PER_TOPIC = 10
_RECORD = topics.batch(100)


class Stage(ExitStack):
    """A broker, a topic of one partition for the probes, and a connection to its leader."""

    def __init__(self, peer: Tinybroker) -> None:
        super().__init__()
        self.peer = peer
        self.topic = topics.create(peer)
        topics.write_to_all(peer, self.topic)
        self.address = topics.address_of(peer, topics.leaders(peer.addresses[0], self.topic)[0])
        self._connection = self.connect()

    def connect(self) -> Connection:
        connection: Connection = self.enter_context(Connection(self.address))
        return connection

    def call(self, request: Any) -> Any:
        """The response, which holds no error."""
        response = self._connection.call(request)
        if error_codes(response):
            raise RuntimeError(f"a request was refused: {response}")
        return response

    def until_accepted(self, request: Any, version: int | None = None) -> Any:
        def attempt() -> Any:
            response = self._connection.call(request, version)
            return not error_codes(response) and response

        return wait_until(attempt, type(request).__name__)

    def probe(self, request: Any) -> Probe:
        return partial(self.call, request)

    def producing(self) -> Probe:
        return self.probe(produce_request(self.topic, {0: _RECORD}))


Crowd = Callable[[Stage, int], Probes]


def partitions(stage: Stage, count: int) -> Probes:
    """In topics of ten, each with a record."""
    names = (f"crowd-{number}" for number in range(count // _PARTITIONS_PER_TOPIC))
    request = CreateTopicsRequest(topics=[creatable(n, _PARTITIONS_PER_TOPIC) for n in names])
    crowd = [Topic(t.name, t.topic_id, range(t.num_partitions)) for t in stage.call(request).topics]
    whole = fetch_request(stage.topic, {}, session_epoch=0)
    for topic in crowd:
        stage.call(produce_request(topic, dict.fromkeys(topic.partitions, _RECORD)))
        whole.topics += fetch_request(topic, dict.fromkeys(topic.partitions, 1)).topics
    session_id, epochs = stage.call(whole).session_id, itertools.count(1)

    def fetch_in_session() -> None:
        stage.call(
            fetch_request(crowd[0], {0: 0}, session_id=session_id, session_epoch=next(epochs))
        )

    def create() -> str:
        name: str = unique_name("new")
        stage.call(CreateTopicsRequest(topics=[creatable(name)]))
        return name

    def create_and_delete() -> None:
        stage.call(DeleteTopicsRequest(topics=[DeleteTopicState(name=create())]))

    return {
        "Produce": stage.producing(),
        "Fetch in a session that holds them all": fetch_in_session,
        "Metadata of one topic": stage.probe(
            MetadataRequest(topics=[MetadataRequestTopic(name=stage.topic.name)])
        ),
        "CreateTopics and DeleteTopics": create_and_delete,
        "CreateTopics": create,
    }


def replicas(stage: Stage, count: int) -> Probes:
    topics.create(stage.peer, count)
    return {"Produce": stage.producing()}


def groups(stage: Stage, count: int) -> Probes:
    """Half of either protocol, each with a member and an offset."""
    topic = stage.topic
    stage.until_accepted(FindCoordinatorRequest(coordinator_keys=["any"]))
    for number in range(count // 2):
        classic, modern = f"classic-{number}", f"consumer-{number}"
        member = stage.until_accepted(requests.consumer_join_request(modern, "m", [topic.name]))
        joined = stage.until_accepted(
            requests.join_request(classic, group_instance_id="m", session_timeout_ms=_PATIENCE_MS)
        )
        stage.call(requests.sync_request(classic, joined))
        stage.call(requests.commit_request(modern, topic, {0: 1}, "m", member.member_epoch))
        commit = requests.commit_request(
            classic, topic, {0: 1}, joined.member_id, joined.generation_id
        )
        stage.call(commit)
    return {
        "Heartbeat": stage.probe(requests.heartbeat_request(classic, joined)),
        "ConsumerGroupHeartbeat": stage.probe(
            requests.consumer_heartbeat_request(modern, "m", member.member_epoch)
        ),
        "OffsetCommit": stage.probe(commit),
        "OffsetFetch": stage.probe(requests.fetch_offsets_request(classic)),
    }


def connections(stage: Stage, count: int) -> Probes:
    """Each has a fetch that waits on another topic."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * count), hard))
    quiet = topics.create(stage.peer)
    for _ in range(count):
        stage.connect().send(fetch_request(quiet, {0: 0}, min_bytes=1, max_wait_ms=_PATIENCE_MS))

    def connect_and_ask() -> None:
        with Connection(stage.address) as connection:
            connection.call(MetadataRequest(topics=[]))

    return {"Produce": stage.producing(), "a new connection and its Metadata": connect_and_ask}


def transactions(stage: Stage, count: int) -> Probes:
    """All on the probes' partition, after as many that were aborted there."""
    topic = stage.topic
    stage.until_accepted(Producer("any").find(), FIND_ONE_COORDINATOR)
    crowd = [Producer(f"crowd-{number}") for number in range(count)]

    def transact(producer: Producer, commit: bool) -> None:
        stage.call(producer.produce(topic))
        producer.adopt(stage.call(producer.end(commit)))

    for producer in crowd:
        producer.adopt(stage.until_accepted(producer.init(_PATIENCE_MS)))
        transact(producer, False)
    for producer in crowd[1:]:
        stage.call(producer.produce(topic))
    reading = fetch_request(
        topic, {0: count + 1}, partition={"partition_max_bytes": 1}, isolation_level=READ_COMMITTED
    )
    return {
        "a transaction of one record": partial(transact, crowd[0], True),
        "Fetch of one batch, `read_committed`": stage.probe(reading),
    }


def log(stage: Stage, megabytes: int) -> Probes:
    topic, batch = stage.topic, topics.batch(*BATCHES[LARGE])
    count = megabytes * 1_000_000 // len(batch)
    raw_load.produce(stage.address, topic, batch, count)
    end = count * records.read_header(batch).record_count
    offsets = itertools.cycle(random.Random(0).sample(range(end), 100))
    after_all_ms = records.read_header(batch).max_timestamp + 1

    def fetch_anywhere() -> None:
        stage.call(fetch_request(topic, {0: next(offsets)}, partition={"partition_max_bytes": 1}))

    return {
        "Produce": stage.producing(),
        "Fetch of one batch, anywhere": fetch_anywhere,
        "ListOffsets by time": stage.probe(list_offsets_request(topic, {0: after_all_ms})),
    }
