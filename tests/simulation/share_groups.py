"""A share group whose members accept, release, reject, renew or sit on what they are given."""

from collections import Counter

from tests.simulation import events
from tests.simulation.admin import MIXED, SHARE_GROUP
from tests.simulation.client import OFFSETS, RETRIABLE, Client
from tests.simulation.ledger import fates
from tests.simulation.plan import SHARE_DELIVERY_LIMIT
from tests.simulation.violation import Violation
from tests.support import share
from tests.support.share import ACCEPT, REJECT, RELEASE, RENEW
from tests.support.topics import Topic
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode

_LOST_SESSION = (ErrorCode.SHARE_SESSION_NOT_FOUND, ErrorCode.INVALID_SHARE_SESSION_EPOCH)
_LOST_LOCK = (ErrorCode.INVALID_RECORD_STATE, ErrorCode.INVALID_REQUEST)
_LOST_MEMBERSHIP = (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_MEMBER_EPOCH)
_PASSING = (*RETRIABLE, ErrorCode.UNKNOWN_TOPIC_ID)


class ShareGroup:
    """What its members were given, and what they have said of it."""

    def __init__(self, world):
        self.world = world
        self.topic = Topic(MIXED[0], world.image.topics[MIXED[0]].id)
        self.given = {}  # the value at each offset
        self.delivery_counts = Counter()  # the highest of each offset
        self.claimed = set()  # offsets that were accepted or rejected, whatever the answer
        self.settled = {}  # those for which that was confirmed, and when
        self.members = [Sharer(self, f"sharer-{n}") for n in range(world.random.choice((2, 3)))]

    async def audit(self):
        """Take all that is left. A record goes unaccepted only by using up its deliveries."""
        member = self.members[0]
        while True:
            await member.step(accepts_all=True)
            code, response = await member.insist(
                OFFSETS,
                share.offsets_request(SHARE_GROUP),
                code_of=lambda r: r.groups[0].error_code,
            )
            member.expect(code)
            if share.progress_in(response).get(0, (-1, -1))[1] == 0:
                break
            await self.world.clock.sleep(500)
        lost_answers = sum(each.lost_fetches for each in self.members)
        committed = fates(self.world.replicas.ledger(MIXED).batches.values())
        for offset, _, value in committed:
            deliveries = self.delivery_counts[offset] + lost_answers
            if offset not in self.claimed and deliveries < SHARE_DELIVERY_LIMIT:
                raise Violation(
                    "lost record", f"{SHARE_GROUP} is past {offset}, which nobody accepted"
                )
            if self.given.pop(offset, value) != value:
                raise Violation(
                    "two values at one offset", f"{SHARE_GROUP} got another at {offset}"
                )
        if self.given:
            raise Violation("invented record", f"{SHARE_GROUP} got {self.given}, never committed")


class Sharer(Client):
    """It keeps a session with the partition's leader, and opens another after any doubt."""

    def __init__(self, group, name):
        super().__init__(group.world, name)
        self.lost_fetches = 0
        self._group = group
        self._epoch = 0
        self._session = self._node = None
        self._held = []

    async def step(self, *, accepts_all=False):
        if self._epoch == 0 or self.random.random() < 0.2:
            await self._heartbeat()
        node = await self.leader(MIXED)
        if self._session is None or node is not self._node:
            self._session, self._node = (
                share.Session(SHARE_GROUP, self.name, self._group.topic),
                node,
            )
            await self._fetch([])
        elif accepts_all or self.random.random() < 0.5:
            await self._fetch(self._verdicts((ACCEPT,) if accepts_all else (ACCEPT, RELEASE)))
        else:
            await self._acknowledge(self._verdicts((ACCEPT, ACCEPT, RELEASE, REJECT, RENEW, None)))

    async def _heartbeat(self):
        request = share.heartbeat_request(SHARE_GROUP, self.name, self._epoch, [MIXED[0]])
        code, response = await self.insist(OFFSETS, request, attempts=1)
        self.expect(code, *RETRIABLE, *_LOST_MEMBERSHIP)
        self._epoch = 0 if code else response.member_epoch

    def _verdicts(self, choices):
        drawn = [(offset, offset, self.random.choice(choices)) for offset in sorted(self._held)]
        self._held = [offset for offset, _, verdict in drawn if verdict in (RENEW, None)]
        self._group.claimed |= {n for n, _, verdict in drawn if verdict in (ACCEPT, REJECT)}
        return [each for each in drawn if each[2] is not None]

    async def _acknowledge(self, verdicts):
        closes = self.random.random() < 0.1
        request = self._session.acknowledge(
            *verdicts, epoch=share.FINAL if closes else None, is_renew_ack=True
        )
        for answer in await self._ask(request):
            self._confirm(verdicts, answer.error_code)
        if closes:
            self._session, self._held = None, []

    async def _fetch(self, verdicts):
        group, random, settled = self._group, self.random, dict(self._group.settled)
        request = self._session.fetch(
            *verdicts,
            max_wait_ms=random.choice((0, 1000)),
            max_records=random.choice((1, 3, 500)),
            share_acquire_mode=random.choice((0, share.RECORD_LIMIT)),
        )
        unanswered = self.unanswered
        for answer in await self._ask(request):
            self._confirm(verdicts, answer.acknowledge_error_code)
            self.expect(answer.error_code, *_PASSING)
            if answer.error_code:
                self.forget(MIXED)
            values = {
                record.offset: record.value
                for _, batch in records.iter_batches(answer.records)
                for record in records.read_records(batch)
            }
            for span in answer.acquired_records:
                self.world.note("%s acquires %s", self.name, span)
                for offset in range(span.first_offset, span.last_offset + 1):
                    if offset in settled:
                        detail = f"{self.name} got {offset}, accepted at {settled[offset]} ms"
                        self.world.fail("accepted record delivered", detail)
                    if span.delivery_count > SHARE_DELIVERY_LIMIT:
                        self.world.fail("too many deliveries", f"{self.name} got {span}")
                    group.given[offset] = values[offset]
                    count = max(group.delivery_counts[offset], span.delivery_count)
                    group.delivery_counts[offset] = count
                    self._held = sorted({*self._held, offset})
        self.lost_fetches += self.unanswered - unanswered

    async def _ask(self, request):
        """The answer for the partition, as a list of one or none."""
        response = await self.call(self._node, request)
        if response is not None and not response.error_code:
            return share.partitions_in(response)
        self.expect(response and response.error_code, *_LOST_SESSION)
        self._session = None
        await self.back_off(MIXED)
        return []

    def _confirm(self, verdicts, code):
        self.world.note("%s says %s: %s", self.name, verdicts, ErrorCode(code).name)
        self.expect(code, *_PASSING, *_LOST_LOCK)
        if code:
            self._held = []
            return
        for offset, _, verdict in verdicts:
            if verdict in (ACCEPT, REJECT):
                self._group.settled.setdefault(offset, int(self.world.loop.now_ms))
                self.world.events.emit(events.ACK, self._node, MIXED)
