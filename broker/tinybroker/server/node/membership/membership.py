"""A node founds a cluster, joins one or resumes its place; and then stays in that one."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.controller.raft.discovery import REDIAL_MS, Hello, Standing
from tinybroker.controller.raft.driver import Quorum
from tinybroker.controller.raft.log_state import Snapshot
from tinybroker.controller.raft.member_set import MemberSet, QuorumMember
from tinybroker.controller.raft.metadata_log import MetadataLog, SnapshotFiles
from tinybroker.errors import StartupError
from tinybroker.lazy import LazyModule
from tinybroker.log.storage.files import make_dirs_durably
from tinybroker.log.storage.log_manager import LogManager
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports import Ports
from tinybroker.ports.disk import Lock
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Ask, Dialer, Refused, Unreachable
from tinybroker.server.node.membership.foreign_clusters import ForeignCallers, ForeignClusters
from tinybroker.server.node.membership.identity import (
    METADATA_DIRECTORY,
    Identity,
    IdentityFile,
    new_cluster_name,
)
from tinybroker.server.node.membership.identity_check import IdentityCheck
from tinybroker.server.node.membership.owners import DirectoryOwners
from tinybroker.server.node.membership.twins import TwinCheck
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.quorum_hello_request import QuorumHelloRequest

if TYPE_CHECKING:
    from tinybroker.coordinators import registry
    from tinybroker.server.node.membership import contents
else:  # a node listens before the coordinators are loaded
    registry = LazyModule("tinybroker.coordinators.registry")
    contents = LazyModule("tinybroker.server.node.membership.contents")

logger = logging.getLogger(__name__)

_FOUNDER_GRACE_MS = 2 * REDIAL_MS


class ClusterMembership:
    """A node's identity and its metadata log.

    Call `check_directories`, `establish`, `open_quorum` and `confirm`, in that order.
    `rejoin` is called when the node's cluster yields to another. Its owner must stop the node, call
    `discard`, and start it again as a joiner of the given addresses.
    """

    def __init__(
        self,
        config: BrokerConfig,
        ports: Ports,
        tasks: Tasks,
        dialer: Dialer,
        store: LogManager,
        *,
        join: Sequence[Address],
        may_found: bool,
        rejoin: Callable[[list[Address]], object],
    ) -> None:
        self._config = config
        self._ports = ports
        self._tasks = tasks
        self._dialer = dialer
        self._store = store
        voters = config.controller_quorum_voters
        self._seeds = [*join, *(at for node_id, at in voters.items() if node_id != config.node_id)]
        self._may_found = may_found and not join
        self._root = config.metadata_log_dir or config.log_dirs[0]
        self._directory = f"{self._root}/{METADATA_DIRECTORY}"
        self._file = IdentityFile(ports.disk, self._directory)
        self._owners = DirectoryOwners(ports.disk, self._root)
        self._foreign = ForeignCallers(ports.clock)
        self._rejoin = rejoin
        self._run_id = ports.random.randbytes(16)
        self._twins: TwinCheck | None = None
        self._metadata: MetadataCache | None = None
        self._me: QuorumMember | None = None
        self._identity: Identity | None = None
        self._lock: Lock | None = None
        self._metadata_log: MetadataLog | None = None
        self._quorum: Quorum | None = None
        self._check: IdentityCheck | None = None
        self._ready_at_ms = 0
        self._listened_ms = 0

    def check_directories(self, paths: Sequence[str]) -> None:
        """Find out whose they are. The store has locked them, and has changed nothing yet."""
        with self._disk_errors():
            self._take_lock()
            self._identity = self._file.load()
        self._owners.check(paths, self._identity)
        if self._identity is not None:
            self._check_settings(self._root, self._identity)
        elif self._owners.remnant is not None:
            self._check_settings(*self._owners.remnant)

    async def run_first(self, work: Callable[[], None]) -> None:
        """Do slow work between listening and `establish`.

        A node that is about to found a cluster does it in a worker. Meanwhile it hears any cluster
        that misses it, and will then join that, so the time counts towards a founder's wait. Any
        other node lets its callers wait, since one that is told "starting" is slow to call again.
        """
        if self._identity is not None or self._seeds or not self._may_found:
            work()
            return
        began_s = self._ports.clock.precise_s()
        await self._ports.workers.run(work)
        self._listened_ms = int(1000 * (self._ports.clock.precise_s() - began_s))

    async def establish(self, address: Address, *, fixed_port: bool) -> Identity:
        """`address` is where others reach this node; `fixed_port`, that the user chose it."""
        config = self._config
        self._foreign.enabled = fixed_port
        static = config.controller_quorum_voters
        may_vote = "controller" in config.process_roles and (not static or config.node_id in static)
        address = static.get(config.node_id, address)
        identity, remnant = self._identity, self._owners.remnant
        if identity is None:
            node_id = config.node_id if remnant is None else remnant[1].node_id
            self._me = QuorumMember(node_id, self._ports.random.randbytes(16), address, may_vote)
            identity = await self._join_or_found(self._me)
        self._me = QuorumMember(identity.node_id, identity.directory_id, address, may_vote)
        resumes, self._identity = self._identity is not None, identity
        self._owners.name(identity)
        with self._disk_errors():
            self._metadata_log = MetadataLog(self._ports, self._tasks, self._directory)
        me = Hello(None, self._me, standing=Standing(run_id=self._run_id))
        self._twins = TwinCheck(me, self._root, self._ports.clock, self._tasks, self._dialer)
        if resumes:
            await self._twins.before_start(self._metadata_log.state.member_set, self._seeds)
        return identity

    def open_quorum(self, metadata: MetadataCache) -> Quorum:
        identity, twins, self._metadata = self._identity, self._twins, metadata
        assert identity and twins and self._me and self._metadata_log
        hints = [*self._seeds, *self._foreign.addresses()]
        self._quorum = Quorum(
            identity.cluster,
            self._me,
            self._metadata_log,
            metadata,
            metadata.broker_config,
            self._ports,
            self._tasks,
            self._dialer,
            hints,
            self._standing,
        )
        self._check = IdentityCheck(
            self._ports.clock, self._tasks, identity, self._root, self._quorum, self._seeds
        )
        self._quorum.watch_answers(twins.note_answer)
        if self._foreign.enabled:
            foreign = ForeignClusters(
                self._quorum,
                self._root,
                self._tasks,
                self._dialer,
                self._rejoin,
                cluster_id=self._config.cluster_id,
                is_founder=identity.roster_offset == 0,
            )
            self._quorum.watch_answers(foreign.note_answer)
            self._tasks.spawn(foreign.watch(self._foreign))
        return self._quorum

    def known_topics(self) -> set[bytes]:
        """The ids of the stored logs' topics that this node's copy of the metadata names."""
        assert self._metadata is not None and self._metadata_log is not None
        unknown = {log.topic_id for log in self._store.logs()}
        known = set()
        for topic_id in (
            contents.topic_ids(self._metadata.image, self._metadata_log) if unknown else ()
        ):
            if topic_id in unknown:
                known.add(topic_id)
                if len(known) == len(unknown):
                    break
        return known

    async def check_peer(self, address: Address, ask: Ask) -> None:
        """Let a connection be used only within this cluster. Raises `Unreachable`.

        Node ids, epochs, offsets and topics' names mean something else in another. Within it, a
        name that is out of date can lead to another node, and a connection would stay there.
        """
        assert self._identity is not None and self._me is not None
        response = await ask(Hello(None, self._me).write(QuorumHelloRequest()))
        answer = Hello.answered(response, address)
        if answer.cluster != self._identity.cluster:
            raise Refused(f"the node at {address} is not in this cluster")
        if answer.sender.address != address and self._metadata is not None:
            there = [b.id for b in self._metadata.image.brokers.values() if b.address == address]
            if there and answer.sender.node_id not in there:
                raise Unreachable(f"{address} leads to node {answer.sender.node_id}")

    async def confirm(self) -> None:
        """Before clients are served, give this node the chance to learn of a wrong cluster."""
        assert self._check is not None
        await self._check.confirmed()
        if (left_ms := self._ready_at_ms - self._ports.clock.monotonic_ms()) > 0:
            await self._ports.clock.sleep(left_ms)

    def hello(self, hello: Hello, expects_member: bool) -> Hello:
        cluster = self._identity.cluster if self._identity else None
        if expects_member and hello.cluster not in (None, cluster):
            self._foreign.note(hello)
        if self._quorum is not None:
            self._quorum.note_hello(hello)
            twin = self._quorum.twin_of(hello.sender.key, hello.sender.address)
            return self._quorum.hello()._replace(twin=twin)
        if self._me is None:
            raise KafkaError(ErrorCode.BROKER_NOT_AVAILABLE, "the node is starting")
        return Hello(cluster, self._me, standing=Standing(run_id=self._run_id))

    def close(self) -> None:
        log, lock, self._metadata_log, self._lock = self._metadata_log, self._lock, None, None
        for resource in (log, lock):
            if resource is not None:
                resource.close()

    def discard(self) -> None:
        """Forget the identity and the metadata. The node must have stopped."""
        for log in self._store.logs():
            self._store.set_aside(log, "its cluster has yielded to another")
        with self._disk_errors():
            self._owners.clear()
            self._file.clear()

    def _standing(self) -> Standing:
        assert self._identity is not None and self._metadata is not None
        log = self._metadata_log
        empty = (
            log is not None
            and not contents.holds_user_data(self._metadata.image, log)
            and not any(registry.holds_user_data(each.topic) for each in self._store.logs())
        )
        return Standing(self._identity.founded_ms, empty, self._run_id)

    async def _join_or_found(self, me: QuorumMember) -> Identity:
        config = self._config
        static = config.controller_quorum_voters
        partitions_in = next((log.path for log in self._store.logs()), None)
        may_found = self._may_found and (not static or me.node_id == min(static))
        remnant = self._owners.remnant
        with self._disk_errors():
            if remnant is None:
                self._owners.clear()
            self._file.clear()
        seeds = [seed for seed in self._seeds if seed != me.address]
        if may_found and not seeds and (partitions_in or remnant):
            await self._foreign.wait(_FOUNDER_GRACE_MS * 10)
        if seeds or not may_found or self._foreign.addresses():
            from tinybroker.server.node.membership.joining import ClusterJoiner

            callers = self._foreign.addresses
            joiner = ClusterJoiner(
                me,
                self._ports.clock,
                self._tasks,
                self._dialer,
                seeds,
                callers,
                config.cluster_id,
                partitions_in,
                remnant,
            )
            identity = await joiner.join(found_if_all_empty=may_found and bool(seeds))
            if identity is not None:
                with self._disk_errors():
                    self._file.save(identity)
                logger.info("Joined cluster %r as node %d", identity.cluster_id, identity.node_id)
                return identity
        if partitions_in is not None:
            raise StartupError(
                f"{partitions_in!r} holds a partition, but {self._directory!r} has no metadata:"
                " restore it, or join the cluster that the partition belongs to"
            )
        if remnant is not None:
            raise StartupError(
                f"{remnant[0]!r} holds the metadata of cluster {remnant[1].cluster_id!r}, but"
                f" {self._root!r} has none: put it first in log.dirs, or set metadata.log.dir"
            )
        return self._found(me)

    def _found(self, me: QuorumMember) -> Identity:
        config = self._config
        if not me.may_vote:
            raise StartupError(
                "process.roles lacks 'controller', so this node cannot found a cluster:"
                " give it --join or controller.quorum.voters"
            )
        if me.node_id < 0:
            me = me._replace(node_id=MemberSet().next_node_id)
        cluster = new_cluster_name(self._ports.random, config.cluster_id)
        identity = Identity(*cluster, me.node_id, me.directory_id, 0, self._ports.clock.wall_ms())
        if self._foreign.enabled and not self._seeds:
            left_ms = _FOUNDER_GRACE_MS - self._listened_ms
            self._ready_at_ms = self._ports.clock.monotonic_ms() + left_ms
        with self._disk_errors():
            snapshots = SnapshotFiles(self._ports.disk, self._directory)
            snapshots.write(Snapshot(0, 0, MemberSet.founded_by(me), []))
            self._file.save(identity)
        logger.info("Founded cluster %r as node %d", identity.cluster_id, identity.node_id)
        return identity

    def _check_settings(self, path: str, identity: Identity) -> None:
        config = self._config
        if config.cluster_id and config.cluster_id != identity.cluster_id:
            raise StartupError(
                f"cluster.id is {config.cluster_id!r},"
                f" but {path!r} belongs to cluster {identity.cluster_id!r}"
            )
        if config.node_id not in (-1, identity.node_id):
            raise StartupError(
                f"node.id is {config.node_id}, but {path!r} belongs to node {identity.node_id}"
            )

    def _take_lock(self) -> None:
        """The store has locked its own directories, but `metadata.log.dir` may be none of them."""
        if self._root not in self._config.log_dirs:
            make_dirs_durably(self._ports.disk, self._root)
            try:
                self._lock = self._ports.disk.lock(f"{self._root}/.metadata.lock")
            except BlockingIOError:
                raise StartupError(f"{self._root!r} is in use by another node") from None

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except KafkaError as error:
            raise StartupError(error.message or str(error)) from None
        except OSError as error:
            raise StartupError(f"cannot use {self._directory!r}: {error.strerror}") from None
