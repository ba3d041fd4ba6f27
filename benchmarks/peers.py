"""The brokers under test, as processes on default settings."""

import contextlib
import ctypes
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from benchmarks.run import KAFKA, KFAKE, OURS, Run
from tests.releases.history import Release, install
from tests.support.kafka import PRODUCTION_JVM_FLAGS, Kafka
from tests.support.processes import Process, free_ports
from tests.support.programs import go_program
from tests.support.server import Server
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol.messages.describe_quorum_request import (
    DescribeQuorumRequest,
    PartitionData,
    TopicData,
)
from tinybroker_protocol.messages.metadata_request import MetadataRequest


class Peer:
    """Everything slow that is not the broker's own start happens in the constructor."""

    name: str
    addresses: list[str]  # of the nodes with ids 1, 2, ...

    @property
    def processes(self) -> Sequence[Process]:
        raise NotImplementedError

    def launch(self) -> None:
        raise NotImplementedError

    def relaunch(self, node_id: int) -> None:
        raise NotImplementedError

    def wait_until_ready(self) -> None:
        def knows_all(address: str) -> bool:
            for process in self.processes:
                if not process.running:
                    raise RuntimeError(f"{self.name} has ended:\n{process.log[-2000:]}")
            with contextlib.suppress(OSError), Connection(address) as connection:
                brokers = connection.call(MetadataRequest(topics=[]), 12).brokers
                return len(brokers) == len(self.addresses)
            return False

        wait_until(lambda: all(map(knows_all, self.addresses)), f"{self.name} to start", 180)

    def quorum(self) -> Any:
        asked = TopicData(topic_name="__cluster_metadata", partitions=[PartitionData()])
        with Connection(self.addresses[0]) as connection:
            return connection.call(DescribeQuorumRequest(topics=[asked])).topics[0].partitions[0]

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(process.pid) for process in self.processes)

    def resident_mb(self) -> float:
        return sum(psutil.Process(each.pid).memory_info().rss for each in self.processes) / 1e6

    def kill(self) -> None:
        for process in self.processes:
            process.kill()


def cpu_seconds(pid: int) -> float:
    """By the process's CPU clock. The ticks of /proc, 10 ms each, are 6% of a short sample."""
    clock = ctypes.c_int()
    if code := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(code, os.strerror(code))
    return time.clock_gettime(clock.value)


class Tinybroker(Peer):
    """Today's code, or that of an earlier commit."""

    def __init__(
        self,
        directory: Path,
        nodes: int = 1,
        settings: Mapping[str, object] | None = None,
        release: Release | None = None,
        prefix: Callable[[int], Sequence[object]] = lambda node_id: (),
        metrics: bool = False,
    ) -> None:
        self.name = release.name if release else OURS
        ports = free_ports(nodes)
        self.addresses = [f"127.0.0.1:{port}" for port in ports]
        self.servers = [
            Server(
                directory / str(node_id),
                port=port,
                join=self.addresses[0] if node_id > 1 else None,
                settings={"node.id": node_id, **(settings or {})},
                arguments=["--metrics-port", 0] if metrics else [],
                env=release.env if release else None,
                prefix=prefix(node_id),
            )
            for node_id, port in enumerate(ports, 1)
        ]

    @property
    def processes(self) -> Sequence[Process]:
        return [server.process for server in self.servers if server.process]

    def launch(self) -> None:
        for server in self.servers:
            server.start(wait=False)

    def relaunch(self, node_id: int) -> None:
        self.servers[node_id - 1].start(wait=False)

    def wait_until_ready(self) -> None:
        super().wait_until_ready()
        wait_until(lambda: len(self.quorum().current_voters) == len(self.addresses), "the voters")


class ApacheKafka(Peer):
    name = KAFKA

    def __init__(self, directory: Path, nodes: int = 1) -> None:
        settings = {"log.segment.delete.delay.ms": 0}  # or the runs would fill the disk
        self._kafka = Kafka(
            directory, nodes=nodes, settings=settings, jvm_flags=PRODUCTION_JVM_FLAGS
        )
        self._kafka.format()
        self.addresses = self._kafka.bootstrap_servers.split(",")

    @property
    def processes(self) -> Sequence[Process]:
        return list(self._kafka.processes)

    def launch(self) -> None:
        self._kafka.start(wait=False)

    def relaunch(self, node_id: int) -> None:
        self._kafka.start_node(node_id)


class Kfake(Peer):
    name = KFAKE

    def __init__(self, directory: Path, nodes: int = 1) -> None:
        (port,) = free_ports(1)
        self.addresses = [f"127.0.0.1:{port}"]
        self._command = [*go_program(Path(__file__).with_name("kfake")), port]
        self._log = directory / "kfake.log"
        self._processes: list[Process] = []

    @property
    def processes(self) -> Sequence[Process]:
        return self._processes

    def launch(self) -> None:
        self._processes = [Process(self._command, self._log)]


def prepare(run: Run, name: str, nodes: int = 1, *, metrics: bool = False) -> Peer:
    """Kafka keeps its metrics in any case, and kfake has none."""
    if name in (OURS, run.against):
        release = None if name == OURS else install(name)
        return Tinybroker(run.new_directory(), nodes, release=release, metrics=metrics)
    kinds = {KAFKA: ApacheKafka, KFAKE: Kfake}
    peer: Peer = kinds[name](run.new_directory(), nodes)
    return peer


@contextlib.contextmanager
def running(*peers: Peer) -> Iterator[Sequence[Peer]]:
    try:
        for peer in peers:
            peer.launch()
            peer.wait_until_ready()
        yield peers
    finally:
        for peer in peers:
            peer.kill()


def all_running(
    run: Run, nodes: int = 1, *, metrics: bool = False
) -> contextlib.AbstractContextManager[Sequence[Peer]]:
    """kfake does not replicate, so it takes part only on one node."""
    names = [name for name in run.peers if nodes == 1 or name != KFAKE]
    return running(*(prepare(run, name, nodes, metrics=metrics) for name in names))
