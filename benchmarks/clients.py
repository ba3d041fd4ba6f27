"""Real producers on default settings, sending 100 B records as fast as they can."""

import itertools
import random
import statistics
import string
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from confluent_kafka import Producer

from benchmarks import raw_load, throughput, topics, turns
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
            _cost_us(run, _java, 32, 100, codec, peer)  # for paths that the raw load does not take
        rows = []
        for name, *shape in itertools.product(clients, (1, 32), (1, 100), ("none", "zstd")):
            rounds = turns.costs(run, peers, partial(_cost_us, run, clients[name], *shape))
            rows.append(turns.medians(_title(name, *shape), rounds, [at_most(1, KAFKA)]))
    yield from rows
    if run.against:
        means = {n: statistics.geometric_mean(row.figures[n] for row in rows) for n in run.peers}
        yield Row("Geometric mean", means)


def _title(client: str, producers: int, partitions: int, codec: str) -> str:
    return (
        f"{client}: {producers} producer{'s' * (producers > 1)}, "
        f"{partitions} partition{'s' * (partitions > 1)}, "
        f"{'uncompressed' if codec == 'none' else codec}"
    )


def _cost_us(
    run: Run, client: Client, connections: int, partitions: int, codec: str, peer: Peer
) -> float:
    """The broker's CPU time for each record."""
    count = run.scaled(_RECORDS)
    with topics.scratch(peer, partitions) as (topic, address):
        raw_load.touch_memory(run.directory, count * _RECORD_BYTES)
        send = partial(client, address, topic, connections, count // connections, codec)
        sample = raw_load.timed(peer, lambda: send() or count)
        with Connection(address) as connection:
            request = list_offsets_request(topic, dict.fromkeys(topic.partitions, -1))
            ends = connection.call(request, 7).topics[0].partitions
        if (stored := sum(each.offset - 1 for each in ends)) != count:
            raise RuntimeError(f"{peer.name} has {stored} records of {count}")
    return 1e6 * sample.cpu_seconds / sample.amount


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
