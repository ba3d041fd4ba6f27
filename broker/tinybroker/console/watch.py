"""The cluster as all open pages see it: one sample of every node, taken when a page asks."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import wait

from tinybroker import real_time
from tinybroker.config.address import Address
from tinybroker.console.probes import NodeProbe
from tinybroker.console.sessions import NodeDirectory
from tinybroker.console.timeline import PartitionStates, Timeline
from tinybroker.errors import TinybrokerError
from tinybroker_protocol.messages.node_report_request import AskedReplica, NodeReportRequest
from tinybroker_protocol.messages.node_report_response import NodeReportResponse, ReplicaReport

MAX_PICTURED = 32
RATE_SAMPLES = 120

_FRESH_S = 0.8  # however many pages there are, a node is asked no more often
_PATIENCE_S = 0.3
_PARTITIONS_PER_SECOND = 1000  # bounds how often a wide cluster's partitions are listed anew


class ClusterWatch:
    """It sees all that a node may, so its readers check the ACLs. Read it within `sampled`."""

    def __init__(self) -> None:
        self.timeline = Timeline()
        self.probes: dict[int, NodeProbe] = {}
        self.silent: frozenset[int] = frozenset()
        self.avoided: frozenset[int] = frozenset()  # silent, or cut off; any thread may read this
        self.newest: NodeReportResponse | None = None  # of the node that knows the most
        self.partitions: PartitionStates = {}
        self.replicas: dict[tuple[str, int], dict[int, ReplicaReport]] = {}  # the last seen
        self.rates: deque[tuple[int, float, float]] = deque(maxlen=RATE_SAMPLES)
        self._partitions_of: tuple[str, int] | None = None  # a cluster id and a metadata offset
        self._sampled_s = self._list_after_s = float("-inf")
        self._closed = False
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def sampled(
        self, directory: NodeDirectory, picture: tuple[str, int] | None = None
    ) -> Iterator[None]:
        """Bring it up to date, with the replicas of the partition `picture`, and hold it still."""
        with self._lock:
            is_new = picture is not None and picture not in self.replicas
            if picture is not None:
                self.replicas[picture] = self.replicas.pop(picture, {})
                if len(self.replicas) > MAX_PICTURED:
                    del self.replicas[next(iter(self.replicas))]
            if not self._closed and (is_new or real_time.monotonic() - self._sampled_s > _FRESH_S):
                self._sampled_s = real_time.monotonic()
                self._sample(directory)
            yield
            if self._closed:
                self._close_probes()

    def close(self) -> None:
        """It does not wait for a sample in progress, which then closes the connections itself."""
        self._closed = True
        if self._lock.acquire(blocking=False):
            self._close_probes()
            self._lock.release()

    def _close_probes(self) -> None:
        while self.probes:
            self.probes.popitem()[1].close()

    def _sample(self, directory: NodeDirectory) -> None:
        self._find_nodes(directory)
        asked = [AskedReplica(topic=topic, index=index) for topic, index in self.replicas]
        probes = list(self.probes.values())
        for probe in probes:
            probe.ask(NodeReportRequest(replicas=asked))
        awaited = [p.pending for p in probes if p.pending and p.hearing != "silent"]
        wait(awaited, _PATIENCE_S if self.newest else 5 * _PATIENCE_S)
        reports = [probe.report for probe in probes if probe.collect() and probe.report]
        self.silent = frozenset(p.id for p in probes if p.hearing in ("down", "silent"))
        self.timeline.see_nodes({p.id: p.hearing for p in probes if p.hearing})
        heard = [p.report for p in probes if p.hearing == "up" and p.report]
        if heard:
            self.newest = max(
                heard, key=lambda r: (r.quorum_epoch, r.metadata_offset, r.controller_id)
            )
            self.timeline.see_quorum(self.newest)
            self._list_partitions(self.newest)
        leaderless = {report.node_id for report in heard if report.controller_id < 0}
        self.avoided = self.silent | (leaderless if len(leaderless) < len(heard) else set())
        for report in reports:
            self._take_replicas(report)
            self.timeline.see_report(report)
        if rates := [probe.rates for probe in probes if probe.rates]:
            records, size = map(sum, zip(*rates, strict=True))
            self.rates.append((real_time.wall_ms(), records, size))

    def _find_nodes(self, directory: NodeDirectory) -> None:
        """The directory lacks the nodes that are only controllers."""
        members = self.newest.members if self.newest else []
        addresses = {each.node_id: Address(each.host, each.port) for each in members}
        addresses |= directory.addresses
        for node, probe in list(self.probes.items()):
            if addresses.get(node) != probe.address:
                self.probes.pop(node).close()
        for node in sorted(addresses.keys() - self.probes.keys()):
            self.probes[node] = NodeProbe(node, addresses[node], directory)

    def _list_partitions(self, newest: NodeReportResponse) -> None:
        probe, now_s = self.probes.get(newest.node_id), real_time.monotonic()
        version = newest.cluster_id, newest.metadata_offset
        if version == self._partitions_of or now_s < self._list_after_s:
            return
        if probe is None or probe.pending is not None:
            return
        if self.silent and self._partitions_of and version < self._partitions_of:
            return  # the node that knew more has gone
        with contextlib.suppress(OSError, TinybrokerError):  # the next sample tries again
            report, _ = probe.call(NodeReportRequest(with_partitions=True))
            partitions = {(each.topic, each.index): each for each in report.partitions}
            if self._partitions_of is not None:
                self.timeline.see_partitions(self.partitions, partitions)
            self.partitions = partitions
            self._partitions_of = report.cluster_id, report.metadata_offset
            self._list_after_s = now_s + len(partitions) / _PARTITIONS_PER_SECOND

    def _take_replicas(self, report: NodeReportResponse) -> None:
        held = {(each.topic, each.index): each for each in report.replicas}
        for partition, by_node in self.replicas.items():
            if partition in held:
                by_node[report.node_id] = held[partition]
            else:
                by_node.pop(report.node_id, None)
