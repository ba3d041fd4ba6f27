"""A producer that asks for little, and notices whenever a node keeps it waiting."""

import contextlib
import itertools
import multiprocessing
import time

from benchmarks import topics
from benchmarks.peers import Peer
from tests.support.topics import Topic, produce_request
from tests.support.wire import Connection

USUAL_GAP_S = 0.01


class LightProducer:
    """Writes one record with `acks=all` to each node's partition in turn.

    It has a process of its own, so that the benchmark's work cannot delay it.
    """

    def __init__(self, peer: Peer, topic: Topic) -> None:
        self._peer = peer
        self._topic = topic
        forks = multiprocessing.get_context("fork")
        self.gap_s = forks.RawValue("d", USUAL_GAP_S)
        self.longest_wait_s = forks.RawValue("d", 0)
        self.count = forks.RawValue("q", 0)
        self._process = forks.Process(target=self._run, daemon=True)
        self._process.start()

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def catch_up(self) -> None:
        """Return once every wait that has begun is counted."""
        wanted = self.count.value + len(self._topic.partitions)
        for _ in topics.attempts():
            if self.count.value >= wanted:
                return

    def _run(self) -> None:
        batch, connections = topics.batch(100), dict[int, Connection]()
        for index in itertools.cycle(self._topic.partitions):
            request, started_s = produce_request(self._topic, {index: batch}), time.monotonic()
            for address in itertools.cycle(self._peer.addresses):
                with contextlib.suppress(OSError):
                    if index not in connections:
                        connections[index] = Connection(address, client_id="light")
                    (answer,) = connections[index].call(request, topics.PRODUCE_VERSION).responses
                    if not answer.partition_responses[0].error_code:
                        break
                if failed := connections.pop(index, None):
                    failed.close()
                time.sleep(topics.RETRY_S)
            self.longest_wait_s.value = max(self.longest_wait_s.value, time.monotonic() - started_s)
            self.count.value += 1
            time.sleep(self.gap_s.value)
