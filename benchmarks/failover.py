"""From a leader's failure until every partition has acknowledged an `acks=all` write again."""

import signal
import statistics
import time
from collections.abc import Iterator

from benchmarks import topics
from benchmarks.peers import Peer, all_running
from benchmarks.run import KAFKA, Row, Run, at_most
from tests.support.topics import Topic
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol.messages.elect_leaders_request import ElectLeadersRequest
from tinybroker_protocol.messages.metadata_request import MetadataRequest

_KILL, _STOP = signal.SIGKILL, signal.SIGSTOP
# The failure, whether it hits the controller, the partitions, and the target in milliseconds.
_CASES = (
    (_KILL, False, 3, 300),
    (_KILL, True, 3, 300),
    (_STOP, False, 3, 2000),
    (_STOP, True, 3, 2000),
    (_KILL, False, 1000, 1000),
    (_KILL, True, 1000, 1000),
)


def measure(run: Run) -> Iterator[Row]:
    figures: list[dict[str, float]] = [{} for _ in _CASES]
    for name in run.peers:  # one cluster at a time, since a restart is heavy
        with all_running(run._replace(peers=[name]), nodes=3) as peers:
            for peer in peers:
                made: dict[int, Topic] = {}
                for (number, controller, size, _), row in zip(_CASES, figures, strict=True):
                    topic = made[size] = made.get(size) or topics.create(peer, size)
                    tries = run.rounds(1 if name == KAFKA else 5)
                    row[name] = statistics.median(
                        fail_over_ms(peer, topic, number, controller) for _ in range(tries)
                    )
    for (number, controller, size, target_ms), row in zip(_CASES, figures, strict=True):
        failure = "`kill -9`" if number == _KILL else "SIGSTOP"
        victim = "the controller" if controller else "a leader"
        yield Row(f"{failure} of {victim}, {size:,} partitions, ms", row, [at_most(target_ms)])


def fail_over_ms(peer: Peer, topic: Topic, number: int, controller: bool) -> float:
    wait_until(lambda: in_shape(peer), "a healthy cluster", 300)
    topics.write_to_all(peer, topic)
    controller_id = peer.quorum().leader_id
    victim = controller_id if controller else controller_id % 3 + 1
    process = peer.processes[victim - 1]
    started = time.perf_counter()
    process.send_signal(number)
    topics.write_to_all(peer, topic, avoid=victim)
    elapsed_ms = 1000 * (time.perf_counter() - started)
    if number == _STOP:
        process.resume()
    else:
        process.wait()
        peer.relaunch(victim)
    peer.wait_until_ready()
    return elapsed_ms


def in_shape(peer: Peer) -> bool:
    """Every replica is in sync and every node leads its share, as all nodes see it."""
    for address in peer.addresses:
        with Connection(address) as connection:
            found = connection.call(MetadataRequest(topics=None)).topics
            partitions = [partition for topic in found for partition in topic.partitions]
            if any(len(each.isr_nodes) < len(each.replica_nodes) for each in partitions):
                return False
            if any(each.leader_id != each.replica_nodes[0] for each in partitions):
                connection.call(ElectLeadersRequest(topic_partitions=None))
                return False
    return True
