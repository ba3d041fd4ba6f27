"""What every type of group is: its state (`Group`) and the events that change it (`Membership`).

`classic/`, `consumer/` and `share/` each implement both. Nothing else asks a group for its type,
except for a request or a record that belongs to one protocol.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.group import GroupConfig
from tinybroker.coordinators.groups.deadlines import Deadlines
from tinybroker.coordinators.runtime.records import CoordinatorRecord, Steps
from tinybroker.metadata.image import MetadataImage
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.leave_group_request import MemberIdentity

M = TypeVar("M")

TopicIdPartition = tuple[bytes, int]

_MAX_PREFIX_CHARACTERS = 4096

# About what each takes in memory, beside its text.
GROUP_BYTES = 2000
MEMBER_BYTES = 1000
NAME_BYTES = 100


class GroupContext(NamedTuple):
    """What a group's state machine is told of the world, with each event."""

    now_ms: int  # monotonic
    wall_ms: int
    config: BrokerConfig
    image: MetadataImage
    random: Random
    require_room: Callable[[int], None]  # raises unless the node may hold so many more bytes

    def group_config(self, group_id: str) -> GroupConfig:
        return GroupConfig.resolve(self.config, self.image.group_configs.get(group_id, {}))

    def new_member_id(self, prefix: str) -> str:
        """An id of Kafka's shape: the prefix, a dash and a UUID."""
        digits = self.random.randbytes(16).hex()
        uuid = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
        # The prefix is the client's, and the whole must still fit a string on the wire.
        return f"{prefix[:_MAX_PREFIX_CHARACTERS]}-{uuid}"


class Caller(NamedTuple):
    """The client that sent a request."""

    client_id: str
    client_host: str
    version: int  # of the request


class Committer(NamedTuple):
    """Who claims the right to commit a group's offsets."""

    member_id: str
    instance_id: str | None
    epoch: int  # a classic member's generation
    transactional: bool
    version: int

    def needs_no_membership(self, group_is_empty: bool) -> bool:
        """Anyone may commit for an empty group, and so may a producer that names no member."""
        anonymous = not self.member_id and self.instance_id is None
        return self.epoch < 0 and (group_is_empty or (anonymous and self.transactional))


class DelayedResponse(NamedTuple):
    """The answer to a request that had to wait. Only the coordinator knows what a waiter is."""

    waiter: object
    response: messages.JoinGroupResponse | messages.SyncGroupResponse


class Members(dict[str, M]):
    """A group's members by member id, and its static members by instance id too (KIP-345)."""

    def __init__(self, group_id: str) -> None:
        self._group_id = group_id
        self.static: dict[str | None, M] = {}  # None, a dynamic member's instance id, is no key

    def identify(self, member_id: str, instance_id: str | None = None) -> M:
        member = self.get(member_id) if instance_id is None else self.static.get(instance_id)
        if member is None:
            message = f"{instance_id or member_id!r} is not a member of group {self._group_id!r}."
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, message)
        if member is not self.get(member_id):
            message = f"Another member has taken over the instance id {instance_id!r}."
            raise KafkaError(ErrorCode.FENCED_INSTANCE_ID, message)
        return member

    def identify_leaver(self, leaver: MemberIdentity) -> M:
        """An operator removes a static member by its instance id alone."""
        static = None if leaver.member_id else self.static.get(leaver.group_instance_id)
        return static or self.identify(leaver.member_id, leaver.group_instance_id)


class Group(Protocol):
    """A group's state, as the code for offsets, expiry and listing sees it.

    The methods with a body give the answer for a type of group that has no such notion.
    """

    TYPE: ClassVar[str]
    id: str
    protocol_type: str
    deadlines: Deadlines

    @property
    def is_empty(self) -> bool: ...

    @property
    def state_name(self) -> str: ...

    @property
    def held_bytes(self) -> int:
        """About what its members take in memory. It is asked after every event."""

    def tombstones(self) -> list[CoordinatorRecord]:
        """The records that delete the group, but not its offsets."""

    def clients(self) -> list[tuple[str, str, bool]]:
        """Each member's id and client id, and whether it speaks the classic protocol."""

    def subscribes_to(self, topic: str) -> bool:
        """Whether the members may be reading `topic`; true when that cannot be told."""

    def start_sessions(self, context: GroupContext) -> None:
        """Give each member a whole session time-out from now."""

    def validate_offset_commit(
        self, committer: Committer, partitions: Iterable[TopicIdPartition], now_ms: int
    ) -> None:
        """Raise unless `committer`, which must be a member, may commit for `partitions` now."""

    def require_offsets(self) -> None:
        """Raise if this type of group has no committed offsets."""
        return

    def orphans(self, image: MetadataImage) -> list[CoordinatorRecord]:
        """The records that remove what it keeps of deleted topics, beside committed offsets."""
        return []

    def validate_offset_fetch(self, member_id: str | None, epoch: int) -> None:
        """Raise if the request names a member, and that member is out of date."""
        return

    def retention_start_ms(self) -> int | None:
        """The earliest date from which its offsets' retention counts. None while none expires."""
        return -1

    def patterns(self) -> Mapping[str, Sequence[str]]:
        """The topics of each regular expression that the coordinator resolves for it."""
        return {}

    def dismiss_waiters(self, code: ErrorCode) -> list[DelayedResponse]:
        """Refuse every request that waits for the group."""
        return []


class Membership(Protocol):
    """The events that any type of group takes. An instance serves one event of one group."""

    def sync(
        self, request: messages.SyncGroupRequest, waiter: object
    ) -> Steps[messages.SyncGroupResponse | None]:
        """None if the answer comes as a `DelayedResponse`."""

    def heartbeat(self, request: messages.HeartbeatRequest) -> None: ...

    def leave(self, leavers: list[MemberIdentity]) -> Steps[list[ErrorCode]]: ...

    def resume(self) -> Steps[None]:
        """The group was just loaded: give each member a whole session to find this coordinator."""

    def expire(self) -> Steps[None]:
        """Act on the deadlines that have passed, or on the first of them."""

    def rebalance(self, reason: str) -> Steps[None]:
        """Have all members give up their partitions and get them anew."""
