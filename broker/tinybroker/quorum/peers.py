"""Finding the other nodes, and staying in touch with those that are absent."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Protocol

from tinybroker.client.channel import Channel, Dialer, Refused, Unreachable
from tinybroker.config.address import Address
from tinybroker.quorum.greeting import Greeting
from tinybroker.quorum.roster import Key, Member

# A refused connection costs little, and a wiped founder has to be found before its clients find it.
REDIAL_MS = 30
_GREET_AGAIN_MS = 200
_MAX_LEARNED = 1024


class Host(Protocol):
    """The node on whose behalf the peers are greeted."""

    def greeting(self) -> Greeting: ...

    def meet(self, greeting: Greeting) -> None: ...

    def absentees(self) -> Iterable[Member]: ...

    def hung_up(self, address: Address) -> None: ...


class Peers:
    """A node may come back on another port, so what it says of itself outranks the roster."""

    def __init__(self, dialer: Dialer, host: Host, hints: Callable[[], Iterable[Address]]) -> None:
        self._dialer = dialer
        self._host = host
        self._hints = hints
        self._learned: dict[Key, Address] = {}
        self._channels: dict[Address, Channel] = {}
        self._open: set[Address] = set()
        self._greeters: dict[Address, asyncio.Task[None]] = {}
        self._wanted: dict[Address, bool] = {}  # whether a member is expected there

    def learn(self, key: Key, address: Address) -> None:
        self._learned.pop(key, None)
        self._learned[key] = address
        if len(self._learned) > _MAX_LEARNED:
            del self._learned[next(iter(self._learned))]

    def address(self, key: Key) -> Address | None:
        return self._learned.get(key)

    def locate(self, member: Member) -> Member:
        return member._replace(address=self._learned.get(member.key, member.address))

    def is_watched(self, member: Member) -> bool:
        """Whether a connection is open whose end would tell of the node's death."""
        return self.locate(member).address in self._open

    def channel(self, address: Address) -> Channel:
        """For short calls. It stays open."""
        if address not in self._channels:
            if len(self._channels) >= _MAX_LEARNED:
                oldest = self._channels.pop(next(iter(self._channels)))
                oldest.close()
                self._open.discard(oldest.address)
            channel = self._dialer.channel(address, lambda: self._lost(address))
            self._channels[address] = channel
        return self._channels[address]

    def review(self, *, news: bool) -> None:
        """Greet whoever is absent now: at once if there is `news`, else at the usual pace."""
        self._wanted = dict.fromkeys(self._hints(), False)
        for member in self._host.absentees():
            self._wanted[member.address] = self._wanted[self.locate(member).address] = True
        self._wanted.pop(self._host.greeting().sender.address, None)
        while news and self._greeters:
            self._greeters.popitem()[1].cancel()
        for address in self._wanted:
            if address not in self._greeters:
                self._greeters[address] = self._dialer.tasks.spawn(self._keep_greeting(address))

    async def _keep_greeting(self, address: Address) -> None:
        while address in self._wanted:
            pause_ms = _GREET_AGAIN_MS
            try:
                answer = await self._host.greeting().exchange(
                    self.channel(address), expects_member=self._wanted[address]
                )
            except Unreachable as error:
                self._open.discard(address)
                pause_ms = REDIAL_MS if isinstance(error, Refused) else pause_ms
            else:
                self._open.add(address)
                self._host.meet(answer)
            await self._dialer.ports.clock.sleep(pause_ms)
        del self._greeters[address]

    def _lost(self, address: Address) -> None:
        self._open.discard(address)
        self._host.hung_up(address)
