"""A three-node cluster with 1,000 partitions, left alone and then starved of CPU."""

import contextlib
import sys
import time
from collections.abc import Iterator

from benchmarks import topics
from benchmarks.peers import Peer, Tinybroker, running
from benchmarks.run import OURS, Row, Run, at_most
from tests.support.processes import Process
from tests.support.wire import Connection
from tinybroker_protocol.messages.metadata_request import MetadataRequest

_SETTLE_S = 10
_IDLE_S = 60
_BUSY_S = 600
_BUSY_LOOPS = 4


def measure(run: Run) -> Iterator[Row]:
    with running(Tinybroker(run.new_directory(), 3)) as (peer,):
        topics.write_to_all(peer, topics.create(peer, 1000))
        time.sleep(_SETTLE_S)
        before = peer.cpu_seconds()
        time.sleep(run.scaled(_IDLE_S))
        share = 100 * (peer.cpu_seconds() - before) / 3 / run.scaled(_IDLE_S)
        yield Row("Idle CPU, percent of a core a node", {OURS: share}, [at_most(5)])

        epochs = _sum_of_epochs(peer)
        with contextlib.ExitStack() as stack:
            for _ in range(_BUSY_LOOPS):
                command = [sys.executable, "-c", "while True: pass"]
                stack.enter_context(Process(command, run.directory / "busy.log"))
            time.sleep(run.scaled(_BUSY_S))
        elections = {OURS: _sum_of_epochs(peer) - epochs}
        yield Row("Elections in ten minutes beside four busy loops", elections, [at_most(0)])


def _sum_of_epochs(peer: Peer) -> float:
    """Each election, of the controller or of a partition's leader, raises one of them."""
    with Connection(peer.addresses[0]) as connection:
        (topic,) = connection.call(MetadataRequest(topics=None)).topics
    return float(peer.quorum().leader_epoch + sum(each.leader_epoch for each in topic.partitions))
