"""The driver of `Raft`: it feeds in timers and messages, and does the I/O that comes out."""

import asyncio
import logging
from bisect import insort
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Protocol

from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.controller.raft import events
from tinybroker.controller.raft.applier import Applier, ReplicatedState
from tinybroker.controller.raft.awake import AwakeClock
from tinybroker.controller.raft.discovery import ClusterName, Hello, PeerDiscovery, Standing
from tinybroker.controller.raft.election import Election, Predecessor, RaftTimeouts
from tinybroker.controller.raft.events import Notice, Ready
from tinybroker.controller.raft.fetcher import MetadataFetcher, leave_if_misdirected
from tinybroker.controller.raft.latency import AppendLatency
from tinybroker.controller.raft.leader_state import LeaderState, ReplicaStatus
from tinybroker.controller.raft.member_set import MemberSet, QuorumMember, ReplicaKey
from tinybroker.controller.raft.metadata_log import MetadataLog
from tinybroker.controller.raft.raft import Raft
from tinybroker.controller.raft.steps import StepOutputs, StepRunner, configured_timeouts
from tinybroker.ports import Ports
from tinybroker.ports.clock import Timer
from tinybroker.ports.signal import Signal
from tinybroker.ports.tasks import Tasks, fail
from tinybroker.rpc.channel import Dialer, Unreachable
from tinybroker.rpc.pool import ConnectionPool
from tinybroker_protocol import messages
from tinybroker_protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)


class RaftListener(Protocol):
    """Is told when this node begins and ceases to lead."""

    def elected(self, epoch: int) -> None:
        """This node leads, and has applied all that earlier leaders committed."""

    def resigned(self) -> None:
        """It no longer does. What it appended may or may not be committed later."""


class Quorum:
    """The metadata quorum as the rest of a node sees it; Kafka's `KafkaRaftClient`.

    It gives each event to its `StepRunner`, and then acts on the new state in `_catch_up`.
    Nothing shows an epoch before it is on disk.

    `hints` are addresses at which to look for the cluster while no leader is known.
    """

    def __init__(
        self,
        cluster: ClusterName,
        me: QuorumMember,
        log: MetadataLog,
        replicated: ReplicatedState,
        config: Callable[[], BrokerConfig],
        ports: Ports,
        tasks: Tasks,
        dialer: Dialer,
        hints: Sequence[Address] = (),
        standing: Callable[[], Standing] = Standing,
    ) -> None:
        self.cluster = cluster
        self.me = me
        self._standing = standing
        self._ports = ports
        self._dialer = dialer
        self.awake = AwakeClock(ports.clock, tasks)
        self.changed = Signal(ports.clock)
        self.is_stale = False
        """Whether it could not store what a leader sent, and has not caught up since."""
        self.on_stale: Callable[[bool], object] = lambda stale: None
        self._tasks = tasks
        self._latency = (
            None if ports.meter is None else AppendLatency(ports.meter, ports.clock.precise_s)
        )
        self._log = log
        self._state = log.state
        self._election = Election(
            me.key, log.state, configured_timeouts(config()), ports.random, self.awake.now_ms()
        )
        self._raft = Raft(self._election, log.state)
        self._applier = Applier(log, replicated, config, tasks, ports.workers)
        self._peers = PeerDiscovery(
            ports.clock, tasks, dialer, self, lambda: () if self._election.in_contact else hints
        )
        # Not the connections of hellos, which would time out behind a vote that is being synced.
        self._voters = ConnectionPool[Address](dialer, self._address_of_voter)
        outputs = StepOutputs(self._request_votes, self._note_unstored, self._catch_up)
        self._steps = StepRunner(
            me.node_id, self._raft, self._election, log, config, self.awake, tasks, outputs
        )
        self._fetcher = MetadataFetcher(
            me.address,
            self._raft,
            self._election,
            self._steps,
            ports.clock,
            tasks,
            dialer,
            on_flushed=self._arm_timer,
            on_fetched=self._note_fetched,
        )
        self._listeners: list[RaftListener] = []
        self._active: LeaderState | None = None  # the one that the listeners have been told of
        self._commits: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._log_moved = Signal(ports.clock)
        self._timer: Timer | None = None
        self._timer_due_ms = 0
        self._started = False
        self._known_leader: tuple[int, QuorumMember | None] = (-1, None)
        self._known_nodes: object = None
        self._applying = False
        while not self._applier.catch_up():
            pass
        self._steps.retime()

    # What the rest of this node uses

    def watch(self, listener: RaftListener) -> None:
        self._listeners.append(listener)

    def watch_answers(self, callback: Callable[[Address, Hello], object]) -> None:
        """Call back with each answer from an absent member's address, whoever gives it."""
        self._peers.on_answer.append(callback)

    def start(self) -> None:
        self._started = True
        self._tick()

    @property
    def timeouts(self) -> RaftTimeouts:
        return self._election.timeouts

    @property
    def epoch(self) -> int:
        return self._state.election.epoch

    @property
    def applied_offset(self) -> int:
        return self._applier.offset

    @property
    def commit_offset(self) -> int:
        return self._state.commit_offset

    @property
    def member_set(self) -> MemberSet:
        return self._state.member_set

    @property
    def member_set_committed(self) -> bool:
        return self._state.member_set_committed

    @property
    def committed_member_set(self) -> MemberSet:
        return self._state.entry_at(self.commit_offset).member_set

    @property
    def is_leader(self) -> bool:
        return self._active is not None and self._active is self._election.leader_state

    @property
    def leader(self) -> QuorumMember | None:
        """The leader, while it seems alive."""
        key = self._election.leader if self._election.is_synced else None
        if key == self.me.key:
            return self.me
        address = self._peers.address(key) if key and self._election.in_contact else None
        return QuorumMember(*key, address) if key and address else None

    @property
    def predecessor(self) -> Predecessor | None:
        return self._election.predecessor

    def append(self, values: Sequence[bytes]) -> int:
        """Append one atomic batch, and return the offset after it."""
        return self._propose(values)

    def change_member_set(self, member_set: MemberSet) -> int:
        """A change of voters is of one at most, and needs `member_set_committed`."""
        return self._propose(member_set)

    def committed(self, end_offset: int) -> "asyncio.Future[None]":
        """Done once this leader has applied so far. Fails if it stops leading first."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if not self.is_leader:
            fail(future, self._not_leader())
        elif end_offset <= self.applied_offset:
            future.set_result(None)
        else:
            insort(self._commits, (end_offset, future), key=lambda commit: commit[0])
        return future

    def replicas(self) -> list[ReplicaStatus]:
        leader_state, now_ms = self._leader_state(), self.awake.now_ms()
        members = (
            self.me if m.key == self.me.key else self._peers.locate(m)
            for m in self.member_set.everyone
        )
        return [leader_state.status(member, now_ms) for member in members]

    async def resign(self) -> None:
        """Hand over, if the other voters can do without this one."""
        if not self.is_leader:
            return
        live = (each.member.key for each in self.replicas() if each.live)
        if not self.member_set.is_majority(key for key in live if key != self.me.key):
            return
        await self.changed.until(
            lambda: not self.is_leader or self.applied_offset == self._state.end_offset,
            self.timeouts.election_ms,
        )
        if self.is_leader:
            self._steps.post(Notice.RESIGN)
        await self.changed.until(lambda: self.leader is not None, self.timeouts.election_ms)

    def _leader_state(self) -> LeaderState:
        if self._active is None or not self.is_leader:
            raise self._not_leader()
        return self._active

    def _not_leader(self) -> KafkaError:
        return KafkaError(ErrorCode.NOT_CONTROLLER, f"node {self.me.node_id} is not the controller")

    # What other nodes send

    async def vote(self, request: messages.QuorumVoteRequest) -> messages.QuorumVoteResponse:
        self._check_addressee(request.voter_directory_id)
        response = (await self._steps.handle(request)).response
        assert response is not None
        return response

    async def fetch(self, request: messages.QuorumFetchRequest) -> messages.QuorumFetchResponse:
        self._check_addressee(request.leader_directory_id)
        sender = ReplicaKey(request.node_id, request.directory_id)
        address = Address(request.host, request.port)
        if (twin := self.twin_of(sender, address)) is not None:
            raise KafkaError(ErrorCode.DUPLICATE_BROKER_REGISTRATION, f"the node runs at {twin}")
        self._peers.learn(sender, address)
        if self._latency is not None and self.is_leader and self.member_set.holds(sender):
            self._latency.replicated(request.node_id, request.end_offset)
        await self._steps.handle(request)
        wait_ms = min(request.max_wait_ms, self.timeouts.fetch_ms // 4)
        await self._log_moved.until(lambda: self._raft.can_answer(request), wait_ms)
        while True:  # what is read counts only if the log was not cut or shortened meanwhile
            before = self._election.leader_state, self._state.snapshot_offset
            response = self._raft.answer_fetch(request)
            try:
                await self._log.attach_data(response, request.end_offset)
            except KafkaError:
                if before == (self._election.leader_state, self._state.snapshot_offset):
                    raise
            if before == (self._election.leader_state, self._state.snapshot_offset):
                return response

    def _check_addressee(self, directory_id: bytes) -> None:
        if directory_id != self.me.directory_id:
            raise KafkaError(ErrorCode.INVALID_VOTER_KEY, "the request is for another node")

    # Finding the other nodes

    def hello(self) -> Hello:
        return Hello(self.cluster, self.me, self.epoch, self.leader, self._standing())

    def twin_of(self, key: ReplicaKey, address: Address) -> Address | None:
        """Where this node is in contact with `key`, if that is not at `address`.

        Two processes on copies of one directory have one key. Only the first is listened to.
        """
        known = self.me.address if key == self.me.key else self._peers.address(key)
        if known is None or known == address:
            return None
        election = self._election
        if key == self.me.key:
            return known
        if election.leader_state is None:
            return known if election.in_contact and election.leader == key else None
        status = election.leader_state.status(QuorumMember(*key, known), self.awake.now_ms())
        return known if status.live else None

    async def probe(self, address: Address) -> Hello:
        """Find out who is at an address. Raises `Unreachable`."""
        with closing(self._dialer.channel(address)) as channel:
            return await self.hello().exchange(channel)

    def note_hello(self, hello: Hello) -> None:
        if hello.cluster != self.cluster or not self._started:
            return
        if self.twin_of(hello.sender.key, hello.sender.address) is not None:
            return
        leader = hello.leader
        self._peers.learn(hello.sender.key, hello.sender.address)
        if leader and hello.epoch >= self.epoch and leader.key != self.me.key:
            self._peers.learn(leader.key, leader.address)
        self._steps.post(events.PeerEpoch(hello.epoch, leader.key if leader else None))

    def absent_members(self) -> list[QuorumMember]:
        """A leader looks for those that it has lost sight of, a node without one for everyone."""
        leader_state, now_ms = self._election.leader_state, self.awake.now_ms()
        others = [member for member in self.member_set.everyone if member.key != self.me.key]
        if leader_state is None:
            return [] if self._election.in_contact else others
        watched = self._peers.is_watched
        return [m for m in others if not (watched(m) and leader_state.status(m, now_ms).live)]

    def note_disconnection(self, address: Address) -> None:
        for member in self.member_set.everyone:
            if self._election.leader_state and self._peers.locate(member).address == address:
                self._steps.post(events.PeerDisconnected(member.key))

    # Events in, and I/O out

    def _propose(self, content: Sequence[bytes] | MemberSet) -> int:
        """The caller may be in the middle of `apply`, so all that follows waits for a turn."""
        self._leader_state()
        try:
            self._steps.propose(content)
        except KafkaError:
            self._tasks.spawn(self.resign())
            raise
        if self._latency is not None:
            self._latency.appended(self._state.end_offset)
        self._log_moved.notify()
        self._steps.flush_soon()
        return self._state.end_offset

    def _tick(self) -> None:
        self._timer = self._known_nodes = None  # silence is no event, but makes a node absent
        if not self._fetcher.is_flushing:
            self._steps.post(Notice.TICK)

    def _request_votes(self, ready: Ready) -> None:
        for key, request in ready.requests:
            voter = next(voter for voter in self.member_set.voters if voter.key == key)
            self._tasks.spawn(self._request_vote(self._peers.locate(voter), request))

    async def _request_vote(self, voter: QuorumMember, request: messages.QuorumVoteRequest) -> None:
        with suppress(Unreachable, KafkaError):
            channel = self._voters.channel(voter.address)
            response = await channel.call(request, self.timeouts.request_ms)
            leave_if_misdirected(channel, response.error_code)
            await self._steps.handle(events.VoteReply(voter.key, request, response))

    def _address_of_voter(self, address: Address) -> Address | None:
        located = (self._peers.locate(voter).address for voter in self.member_set.voters)
        return address if address in located else None

    def _note_unstored(self) -> None:
        if self._election.leader not in (None, self.me.key):
            self._set_stale(True)

    def _note_fetched(self, commit_offset: int) -> None:
        if self.is_stale and 0 < commit_offset <= self.applied_offset:
            self._set_stale(False)

    def _set_stale(self, stale: bool) -> None:
        if stale != self.is_stale:
            self.is_stale = stale
            text = "serves no client until it has" if stale else "has"
            logger.warning("Node %d %s caught up with the metadata", self.me.node_id, text)
            self.on_stale(stale)
            self.changed.notify()

    # What follows from a step

    def _catch_up(self) -> None:
        """Apply what is committed, tell the listeners, and see to the flush, fetch and timer."""
        election = self._election
        if self._active is not None and not self.is_leader:
            self._deactivate()
        if self.applied_offset != self.commit_offset and not self._applying:
            self._apply()
        leader_state = election.leader_state
        if (
            leader_state is not None
            and self.member_set_committed
            and not self.member_set.is_voter(self.me)
        ):
            self._raft.step(self.awake.now_ms(), Notice.RESIGN)
            self._catch_up()
            return
        if leader_state is not None and self._active is None and self.has_replayed(leader_state):
            self._active = leader_state
            self._set_stale(False)
            self.changed.notify()
            for listener in self._listeners:
                listener.elected(self.epoch)
        if leader_state is not None and self._state.flushed_offset < self._state.end_offset:
            self._steps.flush_soon()
        followed = election.leader if election.is_synced and not leader_state else None
        self._fetcher.follow(self.epoch, self._peers.address(followed) if followed else None)
        self._publish()
        self._arm_timer()

    def has_replayed(self, leader_state: LeaderState) -> bool:
        """A leader may act only on a state that holds all that its predecessors committed."""
        return self.applied_offset >= leader_state.opening_end_offset

    def _apply(self) -> None:
        if self._latency is not None:
            self._latency.committed(self.commit_offset)
        with self._ports.timing("quorum_apply"):
            self._applying = not self._applier.catch_up()
        if self._applying:
            self._tasks.soon(self._apply_more)
        self._steps.retime()
        while self._commits and self._commits[0][0] <= self.applied_offset:
            _, future = self._commits.popleft()
            if not future.done():
                future.set_result(None)
        self._log_moved.notify()
        self.changed.notify()

    def _apply_more(self) -> None:
        self._applying = False
        self._apply()
        self._catch_up()

    def _deactivate(self) -> None:
        self._active = None
        if self._latency is not None:
            self._latency.forget()
        while self._commits:
            fail(self._commits.popleft()[1], self._not_leader())
        for listener in self._listeners:
            listener.resigned()

    def _publish(self) -> None:
        leader, leader_state = (self.epoch, self.leader), self._election.leader_state
        nodes = (self.member_set, leader_state and leader_state.revision)
        news = leader != self._known_leader
        if news or nodes != self._known_nodes:
            self._known_leader, self._known_nodes = leader, nodes
            self._peers.review(news=news)
            self._voters.prune()
            self._log_moved.notify()
            self.changed.notify()
        if news and self.leader is not None:
            text = "Node %d: node %d leads the metadata quorum in epoch %d"
            logger.info(text, self.me.node_id, self.leader.node_id, self.epoch)

    def _arm_timer(self) -> None:
        """A deadline mostly moves later, which a timer that fires early finds out by itself."""
        due_ms = self._election.deadline_ms
        if self._timer is None or due_ms < self._timer_due_ms:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_due_ms = due_ms
            self._timer = self._tasks.later(max(due_ms - self.awake.now_ms(), 1), self._tick)
