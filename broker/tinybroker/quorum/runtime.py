"""The quorum as the rest of a node sees it: `Raft`, driven by timers and the network."""

import asyncio
import logging
from bisect import insort
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from tinybroker.client.channel import Dialer, Unreachable
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.ports.clock import Timer
from tinybroker.ports.signal import Signal
from tinybroker.quorum.applier import Applier
from tinybroker.quorum.awake import AwakeClock
from tinybroker.quorum.contract import LeadershipListener, Predecessor, ReplicaStatus, StateMachine
from tinybroker.quorum.election import Canvass, Election, Timeouts
from tinybroker.quorum.fetcher import Fetcher
from tinybroker.quorum.greeting import ClusterName, Greeting
from tinybroker.quorum.journal import Journal
from tinybroker.quorum.leadership import Leadership
from tinybroker.quorum.peers import Peers
from tinybroker.quorum.raft import Raft
from tinybroker.quorum.roster import Key, Member, Roster
from tinybroker.quorum.timing import Timing
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.quorum_fetch_request import QuorumFetchRequest
from tinybroker_protocol.messages.quorum_fetch_response import QuorumFetchResponse
from tinybroker_protocol.messages.quorum_vote_request import QuorumVoteRequest
from tinybroker_protocol.messages.quorum_vote_response import QuorumVoteResponse

logger = logging.getLogger(__name__)


class Quorum:
    """`hints` are addresses at which to look for the cluster while no leader is known."""

    def __init__(
        self,
        cluster: ClusterName,
        me: Member,
        journal: Journal,
        machine: StateMachine,
        config: Callable[[], BrokerConfig],
        dialer: Dialer,
        hints: Sequence[Address] = (),
    ) -> None:
        ports, tasks = dialer.ports, dialer.tasks
        self.cluster = cluster
        self.me = me
        self.dialer = dialer
        self.awake = AwakeClock(ports.clock, tasks)
        self.changed = Signal(ports.clock)
        self._config = config
        self._tasks = tasks
        self._timing = None if ports.meter is None else Timing(ports.meter, ports.clock.precise_s)
        self._journal = journal
        self._election = Election(
            me.key, journal, _timeouts(config()), ports.random, self.awake.now_ms()
        )
        self._raft = Raft(self._election, journal)
        self._applier = Applier(journal, machine, config, tasks, ports.workers)
        self._peers = Peers(dialer, self, lambda: () if self._election.in_contact else hints)
        self._fetcher = Fetcher(self._raft, dialer, me.address, self._event)
        self._listeners: list[LeadershipListener] = []
        self._active: Leadership | None = None  # the one that the listeners have been told of
        self._commits: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._log_moved = Signal(ports.clock)
        self._timer: Timer | None = None
        self._timer_due_ms = 0
        self._started = self._flushing = self._disk_failing = False
        self._known_leader: tuple[int, Member | None] = (-1, None)
        self._known_nodes: object = None
        self._applier.catch_up()
        self._election.retime(_timeouts(config()))

    def watch(self, listener: LeadershipListener) -> None:
        self._listeners.append(listener)

    def start(self) -> None:
        self._started = True
        self._tick()

    @property
    def timeouts(self) -> Timeouts:
        return self._election.timeouts

    @property
    def epoch(self) -> int:
        return self._election.epoch

    @property
    def applied_offset(self) -> int:
        return self._applier.offset

    @property
    def commit_offset(self) -> int:
        return self._journal.commit_offset

    @property
    def roster(self) -> Roster:
        return self._journal.roster

    @property
    def roster_committed(self) -> bool:
        return self._journal.roster_committed

    @property
    def is_leader(self) -> bool:
        return self._active is not None and self._active is self._election.leadership

    @property
    def leader(self) -> Member | None:
        """The leader, while it seems alive."""
        key = self._election.leader
        if key == self.me.key:
            return self.me
        address = self._peers.address(key) if key and self._election.in_contact else None
        return Member(*key, address) if key and address else None

    @property
    def predecessor(self) -> Predecessor | None:
        return self._election.predecessor

    def append(self, values: Sequence[bytes]) -> int:
        """Append one atomic batch, and return the offset after it."""
        self._leadership()
        return self._write(lambda: self._journal.append(values))

    def change_roster(self, roster: Roster) -> int:
        """A change of voters is of one at most, and needs `roster_committed`."""
        leadership = self._leadership()
        return self._write(lambda: leadership.change_roster(roster))

    def committed(self, end_offset: int) -> "asyncio.Future[None]":
        """Done once this leader has applied so far. Fails if it stops leading first."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if not self.is_leader:
            self._fail(future)
        elif end_offset <= self.applied_offset:
            future.set_result(None)
        else:
            insort(self._commits, (end_offset, future), key=lambda commit: commit[0])
        return future

    def replicas(self) -> list[ReplicaStatus]:
        leadership, now_ms = self._leadership(), self.awake.now_ms()
        members = (
            self.me if m.key == self.me.key else self._peers.locate(m) for m in self.roster.everyone
        )
        return [leadership.status(member, now_ms) for member in members]

    async def resign(self) -> None:
        """Hand over, if the other voters can do without this one."""
        if not self.is_leader:
            return
        live = (each.member.key for each in self.replicas() if each.live)
        if not self.roster.is_majority(key for key in live if key != self.me.key):
            return
        await self.changed.until(
            lambda: not self.is_leader or self.applied_offset == self._journal.end_offset,
            self.timeouts.election_ms,
        )
        if self.is_leader:
            with self._event() as now_ms:
                self._election.step_down(now_ms)
        await self.changed.until(lambda: self.leader is not None, self.timeouts.election_ms)

    def vote(self, request: QuorumVoteRequest) -> QuorumVoteResponse:
        self._check_addressee(request.voter_directory_id)
        with self._event() as now_ms:
            return self._election.vote(now_ms, request)

    async def fetch(self, request: QuorumFetchRequest) -> QuorumFetchResponse:
        self._check_addressee(request.leader_directory_id)
        sender = Key(request.node_id, request.directory_id)
        self._peers.learn(sender, Address(request.host, request.port))
        with self._event() as now_ms:
            self._raft.note_fetch(now_ms, request)
            if self._timing is not None and self.is_leader and self.roster.holds(sender):
                self._timing.replicated(request.node_id, request.end_offset)
        wait_ms = min(request.max_wait_ms, self.timeouts.fetch_ms // 4)
        await self._log_moved.until(lambda: self._raft.can_answer(request), wait_ms)
        return self._raft.answer_fetch(request)

    def greeting(self) -> Greeting:
        return Greeting(self.cluster, self.me, self.epoch, self.leader)

    def meet(self, greeting: Greeting) -> None:
        if greeting.cluster != self.cluster or not self._started:
            return
        leader = greeting.leader
        self._peers.learn(greeting.sender.key, greeting.sender.address)
        if leader and greeting.epoch >= self.epoch and leader.key != self.me.key:
            self._peers.learn(leader.key, leader.address)
        with suppress(KafkaError), self._event() as now_ms:
            self._election.observe(now_ms, greeting.epoch, leader.key if leader else None)

    def absentees(self) -> list[Member]:
        """A leader looks for those that it has lost sight of, a node without one for everyone."""
        leadership, now_ms = self._election.leadership, self.awake.now_ms()
        others = [member for member in self.roster.everyone if member.key != self.me.key]
        if leadership is None:
            return [] if self._election.in_contact else others
        watched = self._peers.is_watched
        return [m for m in others if not (watched(m) and leadership.status(m, now_ms).live)]

    def hung_up(self, address: Address) -> None:
        with self._event():
            for member in self.roster.everyone:
                if self._election.leadership and self._peers.locate(member).address == address:
                    self._election.leadership.note_hang_up(member.key)

    def has_replayed(self, leadership: Leadership) -> bool:
        """A leader may act only on a state that holds all that its predecessors committed."""
        return self.applied_offset >= leadership.opening_end_offset

    def _leadership(self) -> Leadership:
        if self._active is None or not self.is_leader:
            raise self._not_leader()
        return self._active

    def _not_leader(self) -> KafkaError:
        return KafkaError(ErrorCode.NOT_CONTROLLER, f"node {self.me.node_id} is not the controller")

    def _fail(self, future: "asyncio.Future[None]") -> None:
        if not future.done():
            future.set_exception(self._not_leader())
            future.exception()  # nobody need be waiting

    def _check_addressee(self, directory_id: bytes) -> None:
        if directory_id != self.me.directory_id:
            raise KafkaError(ErrorCode.INVALID_VOTER_KEY, "the request is for another node")

    def _write(self, write: Callable[[], int]) -> int:
        """The caller may be in the middle of `apply`, so all that follows waits for a turn."""
        try:
            end_offset = write()
        except KafkaError:
            self._tasks.spawn(self.resign())
            raise
        if self._timing is not None:
            self._timing.appended(end_offset)
        self._log_moved.notify()
        self._flush_soon()
        return end_offset

    def _flush_soon(self) -> None:
        if not self._flushing:
            self._flushing = True
            self._tasks.spawn(self._flush())

    async def _flush(self) -> None:
        """All that is appended during one flush shares the next."""
        await self._journal.flush()
        self._flushing = False
        with self._event():
            self._raft.note_flush()

    def _tick(self) -> None:
        self._timer = None
        with suppress(KafkaError), self._event() as now_ms:
            self._send(self._election.tick(now_ms))
            self._known_nodes = None  # silence is no event, but makes a node absent

    def _send(self, canvass: Canvass) -> None:
        voters = {voter.key: self._peers.locate(voter) for voter in self.roster.voters}
        for key, request in canvass:
            self._tasks.spawn(self._ask(voters[key], request))

    async def _ask(self, voter: Member, request: QuorumVoteRequest) -> None:
        with suppress(Unreachable, KafkaError):
            channel = self._peers.channel(voter.address)
            response = await channel.call(request, self.timeouts.request_ms)
            with self._event() as now_ms:
                self._send(self._election.count(now_ms, voter.key, request, response))

    @contextmanager
    def _event(self) -> Iterator[int]:
        """Gives the time for a change to the state machine, and then acts on the outcome."""
        written = self._journal.end_offset
        try:
            yield self.awake.now_ms()
        except KafkaError as error:
            if not self._disk_failing:
                logger.error("Node %d cannot store metadata: %s", self.me.node_id, error.message)
            self._disk_failing = True
            raise
        finally:
            self._disk_failing &= written == self._journal.end_offset
            try:
                self._settle()
            except Exception as error:  # a handler would take it for one request's fault
                self._tasks.crash(error)

    def _settle(self) -> None:
        election = self._election
        if self._active is not None and not self.is_leader:
            self._deactivate()
        if self.applied_offset != self.commit_offset:
            self._apply()
        leadership = election.leadership
        if leadership is not None and self.roster_committed and not self.roster.is_voter(self.me):
            election.step_down(self.awake.now_ms())
            self._settle()
            return
        if leadership is not None and self._active is None and self.has_replayed(leadership):
            self._active = leadership
            self.changed.notify()
            for listener in self._listeners:
                listener.elected(self.epoch)
        if leadership is not None and self._journal.flushed_offset < self._journal.end_offset:
            self._flush_soon()
        followed = None if leadership else election.leader
        self._fetcher.follow(self.epoch, self._peers.address(followed) if followed else None)
        self._publish()
        self._arm_timer()

    def _apply(self) -> None:
        if self._timing is not None:
            self._timing.committed(self.commit_offset)
        with self.dialer.ports.timing("quorum_apply"):
            self._applier.catch_up()
        self._election.retime(_timeouts(self._config()))
        while self._commits and self._commits[0][0] <= self.applied_offset:
            _, future = self._commits.popleft()
            if not future.done():
                future.set_result(None)
        self._log_moved.notify()
        self.changed.notify()

    def _deactivate(self) -> None:
        self._active = None
        if self._timing is not None:
            self._timing.forget()
        while self._commits:
            self._fail(self._commits.popleft()[1])
        for listener in self._listeners:
            listener.resigned()

    def _publish(self) -> None:
        leader, leadership = (self.epoch, self.leader), self._election.leadership
        nodes = (self.roster, leadership and leadership.revision)
        news = leader != self._known_leader
        if news or nodes != self._known_nodes:
            self._known_leader, self._known_nodes = leader, nodes
            self._peers.review(news=news)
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


def _timeouts(config: BrokerConfig) -> Timeouts:
    """The defaults follow the size of the cluster, so they can change with any batch."""
    return Timeouts(
        config.controller_quorum_fetch_timeout_ms,
        config.controller_quorum_election_timeout_ms,
        config.controller_quorum_retry_backoff_ms,
        config.controller_quorum_request_timeout_ms,
    )
