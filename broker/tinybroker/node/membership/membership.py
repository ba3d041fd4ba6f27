"""A node founds a cluster, joins one or resumes its place; and then stays in that one."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tinybroker.client.channel import Dialer
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import StartupError
from tinybroker.node.membership.identity import Identity, IdentityFile, new_cluster_name
from tinybroker.node.membership.strangers import Strangers
from tinybroker.node.membership.tenure import Tenure
from tinybroker.ports import Ports
from tinybroker.ports.disk import Lock
from tinybroker.ports.tasks import Tasks
from tinybroker.quorum.contract import StateMachine
from tinybroker.quorum.greeting import Greeting
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.peers import REDIAL_MS
from tinybroker.quorum.roster import Member, Roster
from tinybroker.quorum.runtime import Quorum
from tinybroker.quorum.snapshots import Snapshot, SnapshotFiles
from tinybroker.storage.files import make_dirs_durably
from tinybroker.storage.store import LogStore
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

METADATA_DIRECTORY = "__cluster_metadata-0"
_FOUNDER_GRACE_MS = 2 * REDIAL_MS


class Membership:
    """Call `establish`, `open_quorum` and `settled`, in that order.

    `rejoin` is called on a node that founded a cluster, stored nothing in it, and then learned
    that it is the wiped member of an older one. Its owner must stop it, call `discard`, and
    start it again as a joiner of the given addresses.
    """

    def __init__(
        self,
        config: Callable[[], BrokerConfig],
        ports: Ports,
        tasks: Tasks,
        dialer: Dialer,
        store: LogStore,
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
        self._join = join
        self._may_found = may_found and not join
        self._root = config().metadata_log_dir or config().log_dirs[0]
        self._directory = f"{self._root}/{METADATA_DIRECTORY}"
        self._file = IdentityFile(ports.disk, self._directory)
        self._strangers = Strangers(ports.clock, rejoin)
        self._me: Member | None = None
        self._identity: Identity | None = None
        self._lock: Lock | None = None
        self._journal: Journal | None = None
        self._quorum: Quorum | None = None
        self._tenure: Tenure | None = None
        self._ready_at_ms = 0

    async def establish(self, address: Address, *, fixed_port: bool) -> Identity:
        """`address` is where others reach this node; `fixed_port`, that the user chose it."""
        config = self._config()
        self._strangers.heeded = fixed_port
        static = config.controller_quorum_voters
        may_vote = "controller" in config.process_roles and (not static or config.node_id in static)
        address = static.get(config.node_id, address)
        with self._disk_errors():
            self._take_lock()
            identity = self._file.load()
        if identity is None:
            self._me = Member(config.node_id, self._ports.random.randbytes(16), address, may_vote)
            identity = await self._begin(self._me)
        else:
            self._check_settings(identity)
        self._me = Member(identity.node_id, identity.directory_id, address, may_vote)
        self._identity = identity
        return identity

    def open_quorum(self, machine: StateMachine, holds_topics: Callable[[], bool]) -> Quorum:
        identity = self._identity
        assert identity is not None and self._me is not None
        with self._disk_errors():
            self._journal = Journal(self._ports, self._tasks, self._directory)
        hints = [*self._seeds(), *self._strangers.addresses()]
        self._quorum = Quorum(
            identity.cluster, self._me, self._journal, machine, self._config, self._dialer, hints
        )
        self._tenure = Tenure(identity, self._root, self._quorum, self._journal, self._seeds())
        self._tasks.spawn(self._strangers.watch(self._quorum, self._root, holds_topics))
        return self._quorum

    async def settled(self) -> None:
        """Before clients are served, give this node the chance to learn of a wrong cluster."""
        assert self._tenure is not None
        await self._tenure.confirmed()
        if (left_ms := self._ready_at_ms - self._ports.clock.monotonic_ms()) > 0:
            await self._ports.clock.sleep(left_ms)

    def hello(self, greeting: Greeting, *, expects_member: bool) -> Greeting:
        cluster = self._identity.cluster if self._identity else None
        if expects_member and greeting.cluster not in (None, cluster):
            self._strangers.note(greeting)
        if self._quorum is not None:
            self._quorum.meet(greeting)
            return self._quorum.greeting()
        if self._me is None:
            raise KafkaError(ErrorCode.BROKER_NOT_AVAILABLE, "the node is starting")
        return Greeting(cluster, self._me)

    def close(self) -> None:
        journal, lock, self._journal, self._lock = self._journal, self._lock, None, None
        for resource in (journal, lock):
            if resource is not None:
                resource.close()

    def discard(self) -> None:
        """Forget the identity and the metadata. The node must have stopped."""
        with self._disk_errors():
            self._file.clear()

    async def _begin(self, me: Member) -> Identity:
        config = self._config()
        static = config.controller_quorum_voters
        partitions_in = next((log.path for log in self._store.logs()), None)
        may_found = self._may_found and (not static or me.node_id == min(static))
        with self._disk_errors():
            self._file.clear()
        seeds = [seed for seed in self._seeds() if seed != me.address]
        if may_found and not seeds and partitions_in is not None:
            await self._strangers.await_caller(_FOUNDER_GRACE_MS * 10)
        if seeds or not may_found or self._strangers.addresses():
            from tinybroker.node.membership.joining import Joiner

            callers = self._strangers.addresses
            joiner = Joiner(me, self._dialer, seeds, callers, config.cluster_id, partitions_in)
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
        return self._found(me)

    def _found(self, me: Member) -> Identity:
        config = self._config()
        if not me.may_vote:
            raise StartupError(
                "process.roles lacks 'controller', so this node cannot found a cluster:"
                " give it --join or controller.quorum.voters"
            )
        if me.node_id < 0:
            me = me._replace(node_id=Roster().next_node_id)
        cluster = new_cluster_name(self._ports.random, config.cluster_id)
        identity = Identity(*cluster, me.node_id, me.directory_id, roster_offset=0)
        if self._strangers.heeded and not self._seeds():
            self._ready_at_ms = self._ports.clock.monotonic_ms() + _FOUNDER_GRACE_MS
        with self._disk_errors():
            snapshots = SnapshotFiles(self._ports.disk, self._directory)
            snapshots.write(Snapshot(0, 0, Roster.founded_by(me), []))
            self._file.save(identity)
        logger.info("Founded cluster %r as node %d", identity.cluster_id, identity.node_id)
        return identity

    def _seeds(self) -> list[Address]:
        config = self._config()
        static = config.controller_quorum_voters
        return [*self._join, *(at for node_id, at in static.items() if node_id != config.node_id)]

    def _check_settings(self, identity: Identity) -> None:
        config = self._config()
        if config.cluster_id and config.cluster_id != identity.cluster_id:
            raise StartupError(
                f"cluster.id is {config.cluster_id!r},"
                f" but {self._root!r} belongs to cluster {identity.cluster_id!r}"
            )
        if config.node_id not in (-1, identity.node_id):
            raise StartupError(
                f"node.id is {config.node_id},"
                f" but {self._root!r} belongs to node {identity.node_id}"
            )

    def _take_lock(self) -> None:
        """The store has locked its own directories, but `metadata.log.dir` may be none of them."""
        if self._root not in self._config().log_dirs:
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
