"""Taking the steps of `Raft` in order, each with its part on the disk."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.controller.raft import events
from tinybroker.controller.raft.awake import AwakeClock
from tinybroker.controller.raft.election import Election, RaftTimeouts
from tinybroker.controller.raft.events import Notice, RaftEvent, Ready
from tinybroker.controller.raft.member_set import MemberSet
from tinybroker.controller.raft.metadata_log import MetadataLog
from tinybroker.controller.raft.raft import Raft
from tinybroker.ports.tasks import Tasks, fail
from tinybroker_protocol.errors import KafkaError

logger = logging.getLogger(__name__)

_SYNCS_REMEMBERED = 4
_LONGEST_SYNC_MS = 10_000  # that time-outs allow for


class StepOutputs(NamedTuple):
    """What follows the disk's part of a step: `send` or `on_unstored`, and then `catch_up`."""

    send: Callable[[Ready], None]
    on_unstored: Callable[[], None]
    catch_up: Callable[[], None]  # also when a step begins to wait


class StepRunner:
    """Every event passes through here, which persists, and only then sends and answers.

    While a step waits for the disk, later events wait for it, and the rest of the node goes on.
    Appends are flushed later: a leader's by `flush_soon`, and a follower's by `flush_to_fetch`.
    The election's time-outs grow with the time that syncs take.
    """

    def __init__(
        self,
        node_id: int,
        raft: Raft,
        election: Election,
        log: MetadataLog,
        config: Callable[[], BrokerConfig],
        awake: AwakeClock,
        tasks: Tasks,
        outputs: StepOutputs,
    ) -> None:
        self._node_id = node_id
        self._raft = raft
        self._election = election
        self._log = log
        self._config = config
        self._awake = awake
        self._tasks = tasks
        self._outputs = outputs
        self._flushing = self._persisting = self._disk_failing = False
        self._waiting: deque[tuple[RaftEvent, asyncio.Future[Ready] | None]] = deque()
        self._sync_times_ms = deque([0], _SYNCS_REMEMBERED)

    def handle(self, event: RaftEvent) -> "asyncio.Future[Ready]":
        """Take a step, at once unless an earlier one waits for the disk. Fails with `KafkaError`.

        An event whose caller is cancelled before its turn is dropped.
        """
        outcome: asyncio.Future[Ready] = asyncio.get_running_loop().create_future()
        self._waiting.append((event, outcome))
        self._take_steps()
        return outcome

    def post(self, event: RaftEvent) -> None:
        """As `handle`, for an event that nobody waits for. Like ones wait only once."""
        if (event, None) not in self._waiting:
            self._waiting.append((event, None))
            self._take_steps()

    def propose(self, content: Sequence[bytes] | MemberSet) -> None:
        """Append at once, with no flush and no outputs. Raises `KafkaError`."""
        self._append(self._raft.step(self._awake.now_ms(), events.Proposal(content)))

    def flush_soon(self) -> None:
        if not self._flushing:
            self._flushing = True
            self._tasks.spawn(self._flush())

    async def flush_to_fetch(self) -> None:
        with self._measuring(syncs=1, postpone=True):
            await self._log.flush()

    def retime(self) -> None:
        timeouts = configured_timeouts(self._config())
        self._election.retime(timeouts.allowing_for(max(self._sync_times_ms)))

    def _take_steps(self) -> None:
        while self._waiting and not self._persisting:
            event, outcome = self._waiting.popleft()
            if outcome is not None and outcome.cancelled():
                continue
            ready = self._raft.step(self._awake.now_ms(), event)
            if ready.waits_for_the_disk:
                self._persisting = True
                self._tasks.spawn(self._persist(ready, outcome))
                self._catch_up_or_crash()
            else:
                with self._finishing(ready, outcome):
                    self._append(ready)

    def _append(self, ready: Ready) -> None:
        if ready.write is not None:
            try:
                self._log.append(ready.write)
            finally:
                self._raft.step(self._awake.now_ms(), Notice.PERSISTED)

    async def _persist(self, ready: Ready, outcome: "asyncio.Future[Ready] | None") -> None:
        with self._finishing(ready, outcome):
            try:
                with self._measuring(syncs=2, postpone=True):
                    await self._log.persist(ready)
            finally:
                self._persisting = False
                self._raft.step(self._awake.now_ms(), Notice.PERSISTED)
        self._take_steps()

    @contextmanager
    def _finishing(self, ready: Ready, outcome: "asyncio.Future[Ready] | None") -> Iterator[None]:
        """Around the disk's part of a step. If that raises `KafkaError`, nothing is sent."""
        written = self._log.state.end_offset
        try:
            yield
        except KafkaError as error:
            if not self._disk_failing:
                logger.error("Node %d cannot store metadata: %s", self._node_id, error.message)
            self._disk_failing = True
            self._outputs.on_unstored()
            if outcome is not None:
                fail(outcome, error)
        else:
            self._outputs.send(ready)
            if outcome is not None and not outcome.done():
                outcome.set_result(ready)
        self._disk_failing &= written == self._log.state.end_offset
        self._catch_up_or_crash()

    def _catch_up_or_crash(self) -> None:
        try:
            self._outputs.catch_up()
        except Exception as error:  # a handler would take it for one request's fault
            self._tasks.crash(error)

    async def _flush(self) -> None:
        """All that is appended during one flush shares the next."""
        with self._measuring(syncs=1):
            await self._log.flush()
        self._flushing = False
        self.post(Notice.PERSISTED)

    @contextmanager
    def _measuring(self, *, syncs: int, postpone: bool = False) -> Iterator[None]:
        """Around a wait for the disk. With `postpone`, no deadline comes nearer meanwhile."""
        started_ms = self._awake.now_ms()
        yield
        took_ms = self._awake.now_ms() - started_ms
        self._sync_times_ms.append(min(took_ms // syncs, _LONGEST_SYNC_MS))
        self.retime()
        if postpone:
            self._election.postpone(took_ms)


def configured_timeouts(config: BrokerConfig) -> RaftTimeouts:
    """The defaults follow the size of the cluster, so they can change with any batch."""
    return RaftTimeouts(
        config.controller_quorum_fetch_timeout_ms,
        config.controller_quorum_election_timeout_ms,
        config.controller_quorum_retry_backoff_ms,
        config.controller_quorum_request_timeout_ms,
    )
