"""A consumer group's state. But for its deadlines, only replaying a record changes it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tinybroker.coordination.records import Record
from tinybroker.groups.consumer import records
from tinybroker.groups.consumer.holding import NOTHING, Holding, Partition, Progress
from tinybroker.groups.context import Committer, Context
from tinybroker.groups.deadlines import Deadlines, Wait
from tinybroker.groups.embedded import CONSUMER_PROTOCOL_TYPE
from tinybroker_protocol.errors import ErrorCode, KafkaError

_FIRST_OFFSET_COMMIT_VERSION = 9


class Member:
    __slots__ = ("holding", "id", "profile")

    def __init__(self, member_id: str) -> None:
        self.id = member_id
        self.profile = records.BLANK_PROFILE
        self.holding = NOTHING

    @property
    def is_classic(self) -> bool:
        """It speaks the classic protocol, in a group that is changing over."""
        return self.profile.classic_member_metadata is not None


class ConsumerGroup:
    TYPE = "consumer"
    protocol_type = CONSUMER_PROTOCOL_TYPE

    def __init__(self, group_id: str) -> None:
        self.id = group_id
        self.epoch = 1
        self.topics_hash = 0  # of the subscribed topics, as they were at this epoch
        self.target_epoch = 1
        self.targets: dict[str, dict[Partition, None]] = {}
        self.members: dict[str, Member] = {}
        self.matches: dict[str, Sequence[str]] = {}  # the topics of each subscribed pattern
        self.deadlines = Deadlines()
        self.hashed_at = -1  # the metadata offset at which the hash was last found right
        self.recalled: set[str] = set()  # members that are to give up everything once
        self._by_instance: dict[str, Member] = {}
        self._owners: dict[Partition, Member] = {}
        self._topic_names: Counter[str] = Counter()

    def replay(self, record: Record) -> None:
        key, value = record.key, record.value
        if isinstance(key, records.ProfileKey):
            self._set_profile(key.member_id, value if isinstance(value, records.Profile) else None)
        elif isinstance(value, records.StoredHolding) and isinstance(key, records.HoldingKey):
            self._set_holding(self._member(key.member_id), Holding.from_stored(value))
        elif isinstance(key, records.HoldingKey) and key.member_id in self.members:
            self._set_holding(self.members[key.member_id], NOTHING)
        elif isinstance(key, records.TargetKey):
            self.targets.pop(key.member_id, None)
            if isinstance(value, records.Target):
                self.targets[key.member_id] = records.read_target(value)
        elif isinstance(key, records.MatchesKey):
            self.matches.pop(key.regular_expression, None)
            if isinstance(value, records.Matches):
                self.matches[key.regular_expression] = value.topics
        elif isinstance(value, records.Epoch):
            self.epoch, self.topics_hash = value.epoch, value.metadata_hash
        elif isinstance(value, records.TargetEpoch):
            self.target_epoch = value.assignment_epoch

    def tombstones(self) -> list[Record]:
        return [
            *(record for member_id in self.members for record in records.gone(self.id, member_id)),
            *(records.matches(self.id, pattern, None) for pattern in self.matches),
            Record(records.TargetEpochKey(group_id=self.id), None),
            Record(records.EpochKey(group_id=self.id), None),
        ]

    @property
    def is_empty(self) -> bool:
        return not self.members

    @property
    def state_name(self) -> str:
        if not self.members:
            return "Empty"
        if self.epoch > self.target_epoch:
            return "Assigning"
        settled = all(
            m.holding.progress is Progress.STABLE and m.holding.epoch == self.target_epoch
            for m in self.members.values()
        )
        return "Stable" if settled else "Reconciling"

    def topics_of(self, profile: records.Profile) -> list[str]:
        matched = self.matches.get(profile.subscribed_topic_regex or "", ())
        return [*profile.subscribed_topic_names, *matched]

    def topics(self) -> list[str]:
        return sorted(set(self._topic_names).union(*self.matches.values()))

    def subscribes_to(self, topic: str) -> bool:
        return topic in self._topic_names or any(topic in m for m in self.matches.values())

    def preferred_assignor(self, offered: Sequence[str]) -> str:
        """The one that most members ask for, or else the broker's first."""
        votes = Counter(member.profile.server_assignor for member in self.members.values())
        return max(offered, key=votes.__getitem__)

    def static_member(self, instance_id: str | None) -> Member | None:
        return None if instance_id is None else self._by_instance.get(instance_id)

    def identify(self, member_id: str, instance_id: str | None = None) -> Member:
        if instance_id is None:
            member = self.members.get(member_id)
        else:
            member = self._by_instance.get(instance_id)
        if member is None:
            message = f"{instance_id or member_id!r} is not a member of group {self.id!r}."
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, message)
        if member.id != member_id:
            message = f"Another member has taken over the instance id {instance_id!r}."
            raise KafkaError(ErrorCode.FENCED_INSTANCE_ID, message)
        return member

    def is_free_for(self, member: Member, partition: Partition) -> bool:
        return self._owners.get(partition, member) is member

    def keep_alive(self, member: Member, context: Context) -> None:
        if classic := member.profile.classic_member_metadata:
            timeout_ms = classic.session_timeout_ms
        else:
            timeout_ms = context.group_config(self.id).consumer_session_timeout_ms
        self.deadlines.set(Wait.SESSION, context.now_ms + timeout_ms, member.id)

    def await_member(self, wait: Wait, member: Member, now_ms: int) -> None:
        """Give it its rebalance time-out for a step, unless that is running already."""
        if not self.deadlines.has(wait, member.id):
            self.deadlines.set(wait, now_ms + member.profile.rebalance_timeout_ms, member.id)

    def start_sessions(self, context: Context) -> None:
        for member in self.members.values():
            self.keep_alive(member, context)
            if member.holding.revoking and not member.is_classic:
                self.await_member(Wait.REVOCATION, member, context.now_ms)

    def admit_commit(self, committer: Committer, partitions: Iterable[Partition]) -> None:
        """Raise unless `committer` may commit offsets for `partitions` now."""
        if (committer.epoch < 0 and self.is_empty) or (
            committer.anonymous and committer.transactional
        ):
            return
        member = self.identify(committer.member_id)
        too_old = not committer.transactional and committer.version < _FIRST_OFFSET_COMMIT_VERSION
        if too_old and not member.is_classic:
            raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
        if committer.epoch == member.holding.epoch:
            return
        # An earlier epoch is good for the partitions that it has held ever since (KIP-1251).
        held = member.holding.partitions
        if committer.epoch > member.holding.epoch or any(
            partition not in held or committer.epoch < held[partition] for partition in partitions
        ):
            raise _stale(member)

    def admit_fetch(self, member_id: str | None, epoch: int) -> None:
        if member_id is not None or epoch >= 0:
            member = self.identify(member_id or "")
            if epoch != member.holding.epoch:
                raise _stale(member)

    def _member(self, member_id: str) -> Member:
        # After compaction, any of a member's records may come first.
        if member_id not in self.members:
            self.members[member_id] = Member(member_id)
        return self.members[member_id]

    def _set_profile(self, member_id: str, profile: records.Profile | None) -> None:
        member = self._member(member_id)
        self._topic_names -= Counter(member.profile.subscribed_topic_names)
        if self.static_member(member.profile.instance_id) is member:
            del self._by_instance[member.profile.instance_id or ""]
        self.hashed_at = -1
        if profile is None:
            self._set_holding(member, NOTHING)
            self.deadlines.forget(member_id)
            self.recalled.discard(member_id)
            del self.members[member_id]
            return
        member.profile = profile
        self._topic_names.update(profile.subscribed_topic_names)
        if profile.instance_id is not None:
            self._by_instance[profile.instance_id] = member

    def _set_holding(self, member: Member, holding: Holding) -> None:
        for partition in member.holding.partitions:
            if self._owners.get(partition) is member:
                del self._owners[partition]
        member.holding = holding
        self._owners.update(dict.fromkeys(holding.partitions, member))


def _stale(member: Member) -> KafkaError:
    return KafkaError(
        ErrorCode.ILLEGAL_GENERATION if member.is_classic else ErrorCode.STALE_MEMBER_EPOCH
    )
