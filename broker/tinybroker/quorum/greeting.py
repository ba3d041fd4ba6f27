"""What two nodes tell each other when they meet."""

from contextlib import closing
from typing import NamedTuple, TypeVar

from tinybroker.client.channel import Channel, Dialer, Unreachable
from tinybroker.config.address import Address
from tinybroker.quorum.roster import Member
from tinybroker_protocol.codec import ZERO_UUID
from tinybroker_protocol.messages.quorum_hello_request import QuorumHelloRequest
from tinybroker_protocol.messages.quorum_hello_response import QuorumHelloResponse

HelloT = TypeVar("HelloT", QuorumHelloRequest, QuorumHelloResponse)

_TIMEOUT_MS = 1000


class ClusterName(NamedTuple):
    """A user can give two clusters the same `cluster_id`, so nodes go by `founding_id`."""

    cluster_id: str
    founding_id: bytes


class Greeting(NamedTuple):
    cluster: ClusterName | None  # None while the node belongs to none
    sender: Member
    epoch: int = 0
    leader: Member | None = None

    @classmethod
    def read(cls, hello: QuorumHelloRequest | QuorumHelloResponse) -> "Greeting":
        cluster = ClusterName(hello.cluster_id, hello.founding_id)
        leader_address = Address(hello.leader_host, hello.leader_port)
        leader = Member(hello.leader_id, hello.leader_directory_id, leader_address)
        return cls(
            cluster if hello.founding_id != ZERO_UUID else None,
            Member(hello.node_id, hello.directory_id, Address(hello.host, hello.port)),
            hello.epoch,
            leader if hello.leader_id >= 0 else None,
        )

    def write(self, hello: HelloT) -> HelloT:
        if self.cluster is not None:
            hello.cluster_id, hello.founding_id = self.cluster
        hello.node_id, hello.directory_id = self.sender.key
        hello.host, hello.port = self.sender.address
        hello.epoch = self.epoch
        if self.leader is not None:
            hello.leader_id, hello.leader_directory_id = self.leader.key
            hello.leader_host, hello.leader_port = self.leader.address
        return hello

    async def exchange(self, channel: Channel, *, expects_member: bool = False) -> "Greeting":
        """Send this greeting, and return the other node's. Raises `Unreachable`."""
        request = self.write(QuorumHelloRequest(expects_member=expects_member))
        response = await channel.call(request, _TIMEOUT_MS)
        if response.error_code:
            raise Unreachable(f"{channel.address} answered with error {response.error_code}")
        return Greeting.read(response)

    async def probe(self, dialer: Dialer, address: Address) -> "Greeting":
        """Find out who is at an address. Raises `Unreachable`."""
        with closing(dialer.channel(address)) as channel:
            return await self.exchange(channel)
