"""A consumer group whose members come and go, in the classic protocol and that of KIP-848."""

from tests.simulation.admin import MIXED
from tests.simulation.client import OFFSETS, RETRIABLE, Client
from tests.simulation.ledger import entries
from tests.simulation.plan import GROUP_SESSION_MS
from tests.simulation.readers import committed_offset
from tests.simulation.violation import Violation
from tests.support import groups as requests
from tinybroker_protocol.errors import ErrorCode

CLASSIC, CONSUMER = "classic", "consumer"

_TOPIC = MIXED[0]
_INDEXES = (0, 1)
_GROUP_KEYS = (b"\x00\x02", b"\x00\x03")  # how the key of either kind of group begins
_REBALANCE_MS = GROUP_SESSION_MS // 2
_FENCED = (
    ErrorCode.FENCED_MEMBER_EPOCH,
    ErrorCode.GROUP_ID_NOT_FOUND,
    ErrorCode.ILLEGAL_GENERATION,
    ErrorCode.REBALANCE_IN_PROGRESS,
    ErrorCode.STALE_MEMBER_EPOCH,
    ErrorCode.UNKNOWN_MEMBER_ID,
)


class Group:
    """What its members have been told. Of two owners of a partition, the later epoch counts.

    Epochs may start again when the group changes its protocol, so owners are kept by `era`.
    """

    def __init__(self, world, name, protocols):
        self.world = world
        self.name = name
        self.protocols = protocols
        self.owners = {}
        self.count = 0  # of commits and member ids, which makes each unique
        self.acknowledged = dict.fromkeys(_INDEXES, -1)
        self.unsettled = set()  # these commits may take effect at any time, or never
        self.members = [Member(self, f"member-{n}") for n in range(world.random.choice((2, 2, 3)))]

    def era(self):
        batches = self.world.replicas.ledger(OFFSETS).batches.values()
        removed = (e.key for batch in batches for e in entries(batch) if e.value is None)
        return sum(key.startswith(_GROUP_KEYS) for key in removed)

    def note_owner(self, era, index, epoch, member_id):
        latest, owner = self.owners.get((era, index), (-1, None))
        if epoch == latest and member_id != owner:
            self.world.fail("two owners", f"{owner} and {member_id} have {index} in epoch {epoch}")
        if epoch > latest:
            self.owners[era, index] = epoch, member_id

    async def converge(self):
        """Return once all members are in one epoch, and each partition is with one of them."""
        members = self.members
        for member in members:
            member.confirmed = False

        def is_stable():
            return (
                all(each.confirmed and each.epoch == members[0].epoch for each in members)
                and tuple(sorted(index for each in members for index in each.owned)) == _INDEXES
            )

        async def keep_up(member):
            while not is_stable():
                await member.heartbeat()
                await self.world.clock.sleep(GROUP_SESSION_MS / 12)

        for task in [self.world.tasks.spawn(keep_up(member)) for member in members]:
            await task

    async def check_offsets(self):
        for index, acknowledged in self.acknowledged.items():
            offset = await committed_offset(self.members[0], self.name, (_TOPIC, index))
            if offset != acknowledged and offset not in self.unsettled:
                detail = f"{self.name} has {offset} for partition {index}, after {acknowledged}"
                raise Violation("committed offset", detail)


class Member(Client):
    """One application. Each time that it starts it is a new member, of any of the protocols."""

    def __init__(self, group, name):
        super().__init__(group.world, name)
        self.timeout_ms = _REBALANCE_MS + 2000
        self._group = group
        self._restart()

    async def step(self):
        """It commits before it heartbeats, so that one which was fenced meanwhile tries to."""
        draw = self.random.random()
        if draw < 0.05:
            await self._leave()
        if draw < 0.07:
            self._restart()
        elif draw < 0.1:
            await self.world.clock.sleep(1.5 * GROUP_SESSION_MS)
        if self.owned and draw < 0.35:
            await self._commit(self.random.choice(self.owned))
        await self.heartbeat()

    async def heartbeat(self):
        if self._protocol == CONSUMER:
            await self._reconcile()
        elif self.epoch <= 0 or await self._ask(self._classic_heartbeat(), 4) in _FENCED:
            await self._join()

    def _restart(self):
        self._group.count += 1
        self._protocol = self.random.choice(self._group.protocols)
        self._id = f"{self.name}.{self._group.count}" if self._protocol == CONSUMER else ""
        self._era = None  # the one in which the group took it in
        self._give_up()

    def _give_up(self):
        self.epoch, self.owned, self.confirmed = 0, [], False

    def _take(self, epoch, indexes):
        self.world.note("%s has %s in epoch %d", self._id, indexes, epoch)
        self.epoch, self.owned = epoch, indexes
        if self._era is None:
            self._era = self._group.era()
        for index in indexes:
            self._group.note_owner(self._era, index, epoch, self._id)

    async def _ask(self, request, version, code_of=None):
        """Try once, and return the error code. The answer is in `_response`."""
        code, self._response = await self.insist(
            OFFSETS, request, version, code_of=code_of, attempts=1
        )
        self.world.note("%s %s: %s", self._id, type(request).__name__, code.name)
        self.expect(code, ErrorCode.MEMBER_ID_REQUIRED, *_FENCED, *RETRIABLE)
        self.confirmed = not code and self.epoch > 0
        return code

    async def _commit(self, index):
        group = self._group
        offset = group.count = group.count + 1
        _, owner = group.owners[self._era, index]
        topic = self.world.image.topics[_TOPIC]
        request = requests.commit_request(group.name, topic, {index: offset}, self._id, self.epoch)
        code = await self._ask(request, 9, lambda r: r.topics[0].partitions[0].error_code)
        if code in RETRIABLE:
            group.unsettled.add(offset)
        elif not code:
            group.acknowledged[index] = max(offset, group.acknowledged[index])
            if owner != self._id:
                self.world.fail("fenced commit", f"{self._id} commits {index}, which {owner} has")

    async def _leave(self):
        name = self._group.name
        if self._protocol == CONSUMER:
            await self._ask(requests.consumer_heartbeat_request(name, self._id, -1), 1)
        elif self._id:
            await self._ask(requests.leave_request(name, self._id), 5)

    async def _reconcile(self):
        """After an error it sends every field, and so gets its assignment again."""
        name, topic_id = self._group.name, self.world.image.topics[_TOPIC].id
        fields = {"subscribed_topic_names": [_TOPIC], "rebalance_timeout_ms": _REBALANCE_MS}
        request = requests.consumer_heartbeat_request(
            name,
            self._id,
            self.epoch,
            {topic_id: self.owned} if self.owned else {},
            **{} if self.confirmed else fields,
        )
        code = await self._ask(request, 1)
        if code in _FENCED:
            self._give_up()
            self._era = None
        elif not code:
            assigned, before = requests.assigned_in(self._response), self.owned
            indexes = before if assigned is None else assigned.get(topic_id, [])
            self._take(self._response.member_epoch, indexes)
            if indexes != before:
                await self._reconcile()

    def _classic_heartbeat(self):
        return requests.HeartbeatRequest(
            group_id=self._group.name, member_id=self._id, generation_id=self.epoch
        )

    async def _join(self):
        self._give_up()
        name = self._group.name
        request = requests.join_request(
            name,
            self._id,
            {"range": requests.subscription(_TOPIC)},
            session_timeout_ms=GROUP_SESSION_MS,
            rebalance_timeout_ms=_REBALANCE_MS,
        )
        code, joined = await self._ask(request, 9), self._response
        if code in (ErrorCode.MEMBER_ID_REQUIRED, ErrorCode.UNKNOWN_MEMBER_ID):
            self._id = joined.member_id if code == ErrorCode.MEMBER_ID_REQUIRED else ""
            self._era = None
            return await self._join()
        if code:
            return None
        ids = [each.member_id for each in joined.members]
        self.random.shuffle(ids)
        shares = {
            member_id: requests.assignment({_TOPIC: list(_INDEXES[number :: len(ids)])})
            for number, member_id in enumerate(ids)
        }
        if not await self._ask(requests.sync_request(name, joined, shares), 5):
            share = self._response.assignment
            indexes = requests.read_assignment(share).get(_TOPIC, []) if share else []
            if self._era not in (None, self._group.era()):
                self._era = self._id  # it may be in a new group now, or hear from an old one
            self._take(joined.generation_id, indexes)
        return None
