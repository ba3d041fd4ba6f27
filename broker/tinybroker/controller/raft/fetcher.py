"""A follower's side of the quorum: fetching the metadata log from its leader."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress

from tinybroker.config.address import Address
from tinybroker.controller.raft import events
from tinybroker.controller.raft.election import Election
from tinybroker.controller.raft.events import Notice
from tinybroker.controller.raft.raft import Raft
from tinybroker.controller.raft.steps import StepRunner
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.rpc.backoff import ExponentialBackoff
from tinybroker.rpc.channel import Channel, Dialer, Refused, Unreachable
from tinybroker_protocol.errors import ErrorCode, KafkaError

_LONGEST_BACKOFF_MS = 100


def leave_if_misdirected(channel: Channel, error_code: int) -> None:
    """The name may have led to a node's former address, so the next call looks it up again."""
    if error_code == ErrorCode.INVALID_VOTER_KEY:
        channel.close()


class MetadataFetcher:
    """Polls one leader at a time, and flushes what it got before it asks for more.

    `on_fetched` gets the leader's commit offset, once an answer has been stored and applied.
    """

    def __init__(
        self,
        address: Address,
        raft: Raft,
        election: Election,
        steps: StepRunner,
        clock: Clock,
        tasks: Tasks,
        dialer: Dialer,
        *,
        on_flushed: Callable[[], None],
        on_fetched: Callable[[int], None],
    ) -> None:
        self._address = address
        self._raft = raft
        self._election = election
        self._steps = steps
        self._clock = clock
        self._tasks = tasks
        self._dialer = dialer
        self._on_flushed = on_flushed
        self._on_fetched = on_fetched
        self._followed: tuple[int, Address | None] = (0, None)  # an epoch, and its leader
        self._poller: asyncio.Task[None] | None = None
        self._flushing: asyncio.Task[None] | None = None

    @property
    def is_flushing(self) -> bool:
        """Whether the leader is silent only because it has not been asked."""
        return self._flushing is not None and self._flushing is self._poller

    def follow(self, epoch: int, leader: Address | None) -> None:
        """A poll of a leader that has been replaced is abandoned, since it may never end."""
        if self._followed != (epoch, leader):
            self._followed = (epoch, leader)
            if self._poller is not None:
                self._poller.cancel()
            self._poller = None if leader is None else self._tasks.spawn(self._poll(leader))

    async def _poll(self, leader: Address) -> None:
        backoff = ExponentialBackoff(0, _LONGEST_BACKOFF_MS, plus_ms=2)
        with closing(self._dialer.channel(leader)) as channel:
            while self._poller is asyncio.current_task():
                if not self._raft.may_fetch():
                    self._flushing = self._poller
                    await self._steps.flush_to_fetch()
                    self._flushing = None
                    self._on_flushed()
                elif await self._fetch_once(channel):
                    backoff.reset()
                else:  # the first retry is at once: a refusal proves that the leader is dead
                    await self._clock.sleep(backoff.next_ms())

    async def _fetch_once(self, channel: Channel) -> bool:
        request = self._raft.next_fetch()
        request.host, request.port = self._address
        timeout_ms = request.max_wait_ms + self._election.timeouts.request_ms
        try:
            response = await channel.call(request, timeout_ms)
            leave_if_misdirected(channel, response.error_code)
            await self._steps.handle(events.FetchReply(request, response))
        except Refused:
            with suppress(KafkaError):
                await self._steps.handle(Notice.LEADER_REFUSED)
            return False
        except (Unreachable, KafkaError):
            return False
        self._on_fetched(response.commit_offset)
        return not response.error_code
