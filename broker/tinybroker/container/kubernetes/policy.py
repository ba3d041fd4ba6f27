"""When a pod is ready, when it may stop, and which members are to go. There is no I/O here."""

from collections.abc import Callable

from tinybroker.config.address import Address
from tinybroker.container.kubernetes.pod import VOTERS
from tinybroker.controller.raft.member_set import MemberSet, QuorumMember
from tinybroker.metadata.image import NO_LEADER, MetadataImage


def is_surplus(node_id: int, replicas: int) -> bool:
    """Fewer pods than voters is a pause, in which every node stays a member."""
    return VOTERS <= replicas <= node_id


def why_behind(image: MetadataImage, members: MemberSet, me: QuorumMember) -> str | None:
    """What a node that has just started must catch up on, before another may stop.

    A replica that is being added is a further one, and one without a leader has nothing to copy.
    """
    if me.may_vote and not (members.is_voter(me) and len(members.voters) >= VOTERS):
        return f"the quorum does not have its {VOTERS} voters yet"
    behind = sum(
        state.leader != NO_LEADER and me.node_id in state.original and me.node_id not in state.isr
        for _, _, state in image.partitions()
    )
    return f"{behind} of its replicas are not in sync" if behind else None


def why_needed(
    image: MetadataImage, members: MemberSet, me: QuorumMember, *, await_absent: bool
) -> str | None:
    """What would halt if this node stopped now, and not once the others have caught up.

    Without `await_absent`, a node that is down is not expected back in time.
    """

    def is_expected(node_id: int) -> bool:
        return image.is_live(node_id) or (await_absent and node_id not in image.leaving)

    for voter in members.members if members.is_voter(me) else ():
        votes = members.is_voter(voter) and image.is_live(voter.node_id)
        if voter.may_vote and not votes and is_expected(voter.node_id):
            return f"the quorum needs it until node {voter.node_id} votes"
    for topic, index, state in image.partitions():
        if me.node_id in state.isr and len(state.isr) <= state.min_isr:
            for node_id in state.original:
                if node_id not in state.isr + state.offline and is_expected(node_id):
                    return f"{topic.name}-{index} needs it until node {node_id} is in sync"
    return None


def absent_pods(
    image: MetadataImage, members: MemberSet, address_of: Callable[[int], Address]
) -> list[int]:
    """The members that are down, and could be surplus. One that is no pod's is left alone."""
    return [
        node_id
        for node_id, _, address, _ in members.members
        if node_id >= VOTERS and address == address_of(node_id)
        if not image.is_live(node_id) and node_id not in image.leaving
    ]


def why_awaited(image: MetadataImage, node_id: int) -> str | None:
    """Removing a node gives up whatever records of an offline partition it alone has."""
    for topic, index, state in image.partitions():
        if state.leader == NO_LEADER and node_id in state.replicas:
            return f"{topic.name}-{index} is offline. Scale up to {node_id + 1}, and down again"
    return None
