"""A follower's long poll."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, closing

from tinybroker.client.channel import Channel, Dialer, Refused, Unreachable
from tinybroker.config.address import Address
from tinybroker.quorum.raft import Raft
from tinybroker_protocol.errors import KafkaError

_LONGEST_BACKOFF_MS = 100


class Fetcher:
    """`event` wraps each change to `raft`, and gives the time."""

    def __init__(
        self,
        raft: Raft,
        dialer: Dialer,
        own_address: Address,
        event: Callable[[], AbstractContextManager[int]],
    ) -> None:
        self._raft = raft
        self._dialer = dialer
        self._own_address = own_address
        self._event = event
        self._target: tuple[int, Address | None] = (0, None)
        self._task: asyncio.Task[None] | None = None

    def follow(self, epoch: int, leader: Address | None) -> None:
        """A poll of a leader that has been replaced is abandoned, since it may never end."""
        if self._target != (epoch, leader):
            self._target = (epoch, leader)
            if self._task is not None:
                self._task.cancel()
            self._task = None if leader is None else self._dialer.tasks.spawn(self._poll(leader))

    async def _poll(self, leader: Address) -> None:
        backoff_ms = 0
        with closing(self._dialer.channel(leader)) as channel:
            while self._task is asyncio.current_task():
                if not self._raft.may_fetch():
                    await self._raft.journal.flush()
                elif await self._fetch(channel):
                    backoff_ms = 0
                else:  # the first retry is at once: a refusal proves that the leader is dead
                    await self._dialer.ports.clock.sleep(backoff_ms)
                    backoff_ms = min(2 * backoff_ms + 2, _LONGEST_BACKOFF_MS)

    async def _fetch(self, channel: Channel) -> bool:
        request = self._raft.next_fetch()
        request.host, request.port = self._own_address
        timeouts = self._raft.election.timeouts
        request.max_wait_ms = timeouts.fetch_ms // 4 if self._raft.election.in_contact else 0
        try:
            response = await channel.call(request, request.max_wait_ms + timeouts.request_ms)
        except Refused:
            with self._event() as now_ms:
                self._raft.election.lose_leader(now_ms, refused=True)
            return False
        except Unreachable:
            return False
        try:
            with self._event() as now_ms:
                self._raft.take_fetched(now_ms, request, response)
        except KafkaError:
            return False
        return not response.error_code
