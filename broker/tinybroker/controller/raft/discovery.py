"""Finding the other nodes, what they tell each other then, and staying in touch with them."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

from tinybroker.config.address import Address
from tinybroker.controller.raft.member_set import QuorumMember, ReplicaKey
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Channel, Dialer, Refused, Unreachable
from tinybroker.rpc.pool import ConnectionPool
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.messages import QuorumHelloRequest, QuorumHelloResponse

# A refused connection costs little, and a wiped founder has to be found before its clients find it.
REDIAL_MS = 30
_HELLO_AGAIN_MS = 200
_MAX_LEARNED = 1024
HelloT = TypeVar("HelloT", QuorumHelloRequest, QuorumHelloResponse)

_TIMEOUT_MS = 1000


class ClusterName(NamedTuple):
    """A cluster's two ids. Users can give two the same `cluster_id`, so `founding_id` decides."""

    cluster_id: str
    founding_id: bytes


class Standing(NamedTuple):
    """What decides who gives way, when two clusters or two copies of one node meet."""

    founded_ms: int = -1  # of the cluster; 0 if it was not recorded, -1 if the node does not say
    empty: bool = False  # as far as the node knows, its cluster holds nothing of a user's
    run_id: bytes = ZERO_UUID


class Hello(NamedTuple):
    """What two nodes tell each other in a QuorumHello: who they are, and who leads."""

    cluster: ClusterName | None  # None while the node belongs to none
    sender: QuorumMember
    epoch: int = 0
    leader: QuorumMember | None = None
    standing: Standing = Standing()
    twin: Address | None = None  # in an answer: where another process has the caller's key

    @classmethod
    def read(cls, message: QuorumHelloRequest | QuorumHelloResponse) -> "Hello":
        cluster = ClusterName(message.cluster_id, message.founding_id)
        leader_address = Address(message.leader_host, message.leader_port)
        leader = QuorumMember(message.leader_id, message.leader_directory_id, leader_address)
        return cls(
            cluster if message.founding_id != ZERO_UUID else None,
            QuorumMember(
                message.node_id, message.directory_id, Address(message.host, message.port)
            ),
            message.epoch,
            leader if message.leader_id >= 0 else None,
            Standing(message.founded_ms, message.empty, message.run_id),
            Address(message.twin_host, message.twin_port)
            if isinstance(message, QuorumHelloResponse) and message.twin_port
            else None,
        )

    def write(self, message: HelloT) -> HelloT:
        if self.cluster is not None:
            message.cluster_id, message.founding_id = self.cluster
        message.node_id, message.directory_id = self.sender.key
        message.host, message.port = self.sender.address
        message.epoch = self.epoch
        if self.leader is not None:
            message.leader_id, message.leader_directory_id = self.leader.key
            message.leader_host, message.leader_port = self.leader.address
        message.founded_ms, message.empty, message.run_id = self.standing
        if isinstance(message, QuorumHelloResponse) and self.twin is not None:
            message.twin_host, message.twin_port = self.twin
        return message

    async def exchange(self, channel: Channel, *, expects_member: bool = False) -> "Hello":
        """Send this hello, and return the other node's. Raises `Unreachable`."""
        request = self.write(QuorumHelloRequest(expects_member=expects_member))
        return Hello.answered(await channel.call(request, _TIMEOUT_MS), channel.address)

    @classmethod
    def answered(cls, response: QuorumHelloResponse, address: Address) -> "Hello":
        """Raises `Unreachable`."""
        if response.error_code:
            raise Unreachable(f"{address} answered with error {response.error_code}")
        return cls.read(response)


class LocalPeer(Protocol):
    """The node on whose behalf `PeerDiscovery` says hello."""

    def hello(self) -> Hello: ...

    def note_hello(self, hello: Hello) -> None: ...

    def absent_members(self) -> Iterable[QuorumMember]: ...

    def note_disconnection(self, address: Address) -> None: ...


class PeerDiscovery:
    """Keeps the other nodes' addresses, and says hello to those that are absent.

    A node may come back on another port, so what it says of itself outranks the member set.
    """

    def __init__(
        self,
        clock: Clock,
        tasks: Tasks,
        dialer: Dialer,
        host: LocalPeer,
        hints: Callable[[], Iterable[Address]],
    ) -> None:
        self.pool = ConnectionPool[Address](dialer, lambda address: address, on_lost=self._lost)
        self.on_answer: list[Callable[[Address, Hello], object]] = []
        """They are told who answers at an absent member's address."""
        self._clock = clock
        self._tasks = tasks
        self._host = host
        self._hints = hints
        self._learned: dict[ReplicaKey, Address] = {}
        self._open: dict[Address, None] = {}
        self._callers: dict[Address, asyncio.Task[None]] = {}
        self._wanted: dict[Address, bool] = {}  # whether a member is expected there

    def learn(self, key: ReplicaKey, address: Address) -> None:
        self._learned.pop(key, None)
        self._learned[key] = address
        if len(self._learned) > _MAX_LEARNED:
            del self._learned[next(iter(self._learned))]

    def address(self, key: ReplicaKey) -> Address | None:
        return self._learned.get(key)

    def locate(self, member: QuorumMember) -> QuorumMember:
        return member._replace(address=self._learned.get(member.key, member.address))

    def is_watched(self, member: QuorumMember) -> bool:
        """Whether a connection is open whose end would tell of the node's death."""
        return self.locate(member).address in self._open

    def review(self, *, news: bool) -> None:
        """Say hello to whoever is absent: at once if there is `news`, else at the usual pace."""
        self._open = {address: None for address in self._open if address in self.pool}
        self._wanted = dict.fromkeys(self._hints(), False)
        for member in self._host.absent_members():
            self._wanted[member.address] = self._wanted[self.locate(member).address] = True
        self._wanted.pop(self._host.hello().sender.address, None)
        while news and self._callers:
            self._callers.popitem()[1].cancel()
        for address in self._wanted:
            if address not in self._callers:
                self._callers[address] = self._tasks.spawn(self._keep_calling(address))

    async def _keep_calling(self, address: Address) -> None:
        while address in self._wanted:
            pause_ms = _HELLO_AGAIN_MS
            try:
                answer = await self._host.hello().exchange(
                    self.pool.channel(address), expects_member=self._wanted[address]
                )
            except Unreachable as error:
                self._open.pop(address, None)
                pause_ms = REDIAL_MS if isinstance(error, Refused) else pause_ms
            else:
                self._open[address] = None
                for callback in self.on_answer if self._wanted.get(address) else ():
                    callback(address, answer)
                self._host.note_hello(answer)
            await self._clock.sleep(pause_ms)
        del self._callers[address]

    def _lost(self, address: Address) -> None:
        self._open.pop(address, None)
        self._host.note_disconnection(address)
