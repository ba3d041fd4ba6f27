"""The leader's side of membership: it hands out node ids, and keeps the voters in order."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.controller.brokers.voters import VoterPolicy
from tinybroker.controller.raft.driver import Quorum
from tinybroker.controller.raft.member_set import MemberSet, QuorumMember
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.channel import Refused, Unreachable
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import EnrolRequest, EnrolResponse

logger = logging.getLogger(__name__)

MAX_MEMBERS = 1000
_REVIEW_INTERVAL_MS = 1000


class MemberSetManager:
    """Changes the quorum's member set: it enrols joiners, removes nodes and picks the voters.

    It is active while its node leads the quorum; otherwise its calls fail with NOT_CONTROLLER.
    """

    def __init__(self, quorum: Quorum, config: Callable[[], BrokerConfig], tasks: Tasks) -> None:
        self._quorum = quorum
        self._config = config
        self._tasks = tasks
        self._since_ms = 0
        self._reviewer: asyncio.Task[None] | None = None
        quorum.watch(self)

    def elected(self, epoch: int) -> None:
        self._since_ms = self._quorum.awake.now_ms()
        self._reviewer = self._tasks.spawn(self._review_members())

    def resigned(self) -> None:
        if self._reviewer is not None:
            self._reviewer.cancel()

    async def enrol(self, request: EnrolRequest) -> EnrolResponse:
        """A joiner at a member's address, or with its id, takes its place unless it still runs."""
        quorum = self._quorum
        if request.founding_id != quorum.cluster.founding_id:
            raise KafkaError(ErrorCode.INCONSISTENT_CLUSTER_ID, "its controller has changed")
        address = Address(request.host, request.port)
        joiner = QuorumMember(request.node_id, request.directory_id, address, request.may_vote)
        holder = self._holder(joiner)
        if holder is None or holder.directory_id != joiner.directory_id:
            await self._check_address(joiner)
            if holder is not None and holder.address != address:
                await self._check_gone(holder)
            if self._holder(joiner) != holder:
                raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, "the roster changed meanwhile")
            if holder is None:
                self._check_newcomer(request)
            logger.info("Enrolling %s%s", address, f" as node {holder.node_id}" if holder else "")
        if holder is not None:
            joiner = joiner._replace(node_id=holder.node_id)
        elif joiner.node_id < 0:
            joiner = joiner._replace(node_id=quorum.member_set.next_node_id)
        end_offset = quorum.change_member_set(quorum.member_set.with_member(joiner))
        await quorum.committed(end_offset)
        return EnrolResponse(node_id=joiner.node_id, roster_offset=end_offset)

    def check_removal(self, node_id: int) -> None:
        obstacle = self._policy().obstacle_to_removing(node_id)
        if obstacle is not None:
            raise KafkaError(ErrorCode.INVALID_REQUEST, obstacle)

    async def remove(self, node_id: int) -> None:
        """Take a node out of the member set. If it votes, it goes on until it has been replaced."""
        quorum = self._quorum
        await quorum.committed(quorum.change_member_set(quorum.member_set.without_member(node_id)))

    def _holder(self, joiner: QuorumMember) -> QuorumMember | None:
        """The member whose place a joiner would take: its own, if it is asking again."""
        keys = {member.key for member in self._quorum.member_set.members}
        members = [each.member for each in self._quorum.replicas() if each.member.key in keys]
        same = [member for member in members if member.directory_id == joiner.directory_id]
        if joiner.node_id >= 0:
            same += [member for member in members if member.node_id == joiner.node_id]
        else:
            same += [member for member in members if member.address == joiner.address]
        return same[0] if same else None

    async def _check_address(self, joiner: QuorumMember) -> None:
        """Finding the joiner at its address also proves that whoever had that address is gone."""
        try:
            found = await self._quorum.probe(joiner.address)
        except Unreachable as error:
            message = f"its controller cannot reach this node's advertised address: {error}"
            raise KafkaError(ErrorCode.BROKER_NOT_AVAILABLE, message) from None
        if found.sender.directory_id != joiner.directory_id:
            raise KafkaError(
                ErrorCode.INVALID_REGISTRATION,
                f"this node advertises {joiner.address}, where the controller finds another node;"
                " set advertised.listeners",
            )

    async def _check_gone(self, holder: QuorumMember) -> None:
        in_use = f"node id {holder.node_id} is in use by the node at {holder.address}"
        try:
            found = await self._quorum.probe(holder.address)
        except Refused:
            return
        except Unreachable:
            if any(each.live and each.member == holder for each in self._quorum.replicas()):
                raise KafkaError(ErrorCode.BROKER_NOT_AVAILABLE, in_use) from None
            return
        if found.sender.key == holder.key:
            raise KafkaError(ErrorCode.DUPLICATE_BROKER_REGISTRATION, in_use)

    def _check_newcomer(self, request: EnrolRequest) -> None:
        if request.holds_partitions:
            raise KafkaError(
                ErrorCode.INVALID_REGISTRATION,
                "this node has partitions but no metadata, and neither the address nor the node.id"
                " of a member",
            )
        if len(self._quorum.member_set.members) >= MAX_MEMBERS:
            raise KafkaError(ErrorCode.INVALID_REGISTRATION, f"it has {MAX_MEMBERS} nodes already")

    async def _review_members(self) -> None:
        quorum = self._quorum
        while True:
            with suppress(KafkaError):  # leadership is lost or the disk is full
                member_set = self._next_member_set() if quorum.member_set_committed else None
                if member_set is not None:
                    if member_set.voters != quorum.member_set.voters:
                        logger.info("The voters are now %s", [v.node_id for v in member_set.voters])
                    quorum.change_member_set(member_set)
            await quorum.changed.wait(_REVIEW_INTERVAL_MS)

    def _next_member_set(self) -> MemberSet | None:
        member_set = self._quorum.member_set
        for status in self._quorum.replicas():
            listed = member_set.member(status.member.node_id)
            if (
                status.live
                and listed
                and listed.key == status.member.key
                and listed != status.member
            ):
                return member_set.with_member(status.member)  # it has moved
        return self._policy().next_member_set()

    def _policy(self) -> VoterPolicy:
        quorum, config = self._quorum, self._config()
        static = len(config.controller_quorum_voters)
        return VoterPolicy(
            quorum.member_set,
            quorum.replicas(),
            leader=quorum.me.key,
            target=max(config.controller_quorum_target_voters, static),
            now_ms=quorum.awake.now_ms(),
            since_ms=self._since_ms,
            caught_up_within_ms=quorum.timeouts.fetch_ms,
            replace_after_ms=config.controller_quorum_replace_voter_ms,
        )
