"""Real producers on default settings, sending 100 B records as fast as they can."""

import itertools
import random
import string
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from confluent_kafka import Producer

from benchmarks import load, throughput, topics
from benchmarks.peers import Peer, all_running
from benchmarks.run import KAFKA, Row, Run, at_most
from tests.support.processes import run as run_command
from tests.support.programs import java_program
from tests.support.topics import Topic, list_offsets_request
from tests.support.wire import Connection

_RECORDS = 640_000
_RECORD_BYTES = 100

# The address, the topic, the producers, the records of each, and the codec.
Client = Callable[[str, Topic, int, int, str], None]


def measure(run: Run) -> Iterator[Row]:
    clients = {"Java": _java, "confluent-kafka": _confluent}
    with all_running(run) as peers:
        throughput.warm_up(run, peers)
        for peer, codec in itertools.product(peers, ("none", "zstd")):
            _sample(run, peer, _java, 32, 100, codec)  # for paths that the raw load does not take
        for name, connections, partitions, codec in itertools.product(
            clients, (1, 32), (1, 100), ("none", "zstd")
        ):
            samples = {
                peer.name: _sample(run, peer, clients[name], connections, partitions, codec)
                for peer in peers
            }
            yield Row(
                f"{name}, {connections}, {partitions}, {codec}",
                {peer: 1e6 * each.cpu_seconds / each.amount for peer, each in samples.items()},
                [at_most(1, KAFKA)],
            )


def _sample(
    run: Run, peer: Peer, client: Client, connections: int, partitions: int, codec: str
) -> load.Sample:
    count = run.scaled(_RECORDS)
    with topics.scratch(peer, partitions) as (topic, address):
        load.touch_memory(run.directory, count * _RECORD_BYTES)
        send = partial(client, address, topic, connections, count // connections, codec)
        sample = load.timed(peer, lambda: send() or count)
        with Connection(address) as connection:
            request = list_offsets_request(topic, dict.fromkeys(topic.partitions, -1))
            ends = connection.call(request, 7).topics[0].partitions
        if (stored := sum(each.offset - 1 for each in ends)) != count:
            raise RuntimeError(f"{peer.name} has {stored} records of {count}")
    return sample


def _java(address: str, topic: Topic, connections: int, count: int, codec: str) -> None:
    command = java_program(Path(__file__).with_name("ManyProducers.java"))
    command += [connections, "--topic", topic.name, "--num-records", count, "--throughput", -1]
    command += ["--record-size", _RECORD_BYTES, "--bootstrap-server", address]
    run_command([*command, "--command-property", f"compression.type={codec}"], timeout=600)


def _confluent(address: str, topic: Topic, connections: int, count: int, codec: str) -> None:
    source = random.Random(0)
    values = itertools.cycle(
        "".join(source.choices(string.ascii_uppercase, k=_RECORD_BYTES)).encode()
        for _ in range(10_000)
    )
    settings = {"bootstrap.servers": address, "compression.type": codec, "log_level": 4}
    producers = [Producer(settings) for _ in range(connections)]
    for each in producers:
        each.list_topics(topic.name)
    for sent in range(count):
        for each in producers:
            each.produce(topic.name, next(values))
            if sent % 1000 == 0:
                each.poll(0)
                while len(each) > 50_000:
                    each.poll(0.001)
    for each in producers:
        each.flush()
