"""TCP between simulated machines.

A cut link holds bytes back until it heals, as retransmission does. So a request can arrive long
after its sender gave up, and after later ones that took another connection.
"""

import zlib
from collections import deque

_END = None  # what a stream carries after its last byte


class Wires:
    """All the links. `digest` sums up every byte that was sent, and when."""

    def __init__(self, loop, random, latency_ms, refusal_ms):
        self.loop = loop
        self.refusal_ms = refusal_ms
        self.machines = {}
        self.digest = 0
        self._random = random
        self._latency_ms = latency_ms
        self._cuts = {}
        self._delays_ms = {}
        self._waiting = []

    def cut(self, source, target):
        """Stop all from one host to another, and return the function that undoes that."""
        return self._add(self._cuts, (source, target), 1)

    def delay(self, source, target, delay_ms):
        return self._add(self._delays_ms, (source, target), delay_ms)

    def is_open(self, source, target):
        return (source, target) not in self._cuts

    def travel_ms(self, source, target):
        jitter = 0.5 + self._random.random()
        return (self._latency_ms + self._delays_ms.get((source, target), 0)) * jitter

    def when_changed(self, process, callback):
        """Call back once, soon after a link heals or a machine boots."""
        self._waiting.append((process, callback))

    def changed(self):
        waiting, self._waiting = self._waiting, []
        for process, callback in waiting:
            backoff_ms = self._random.expovariate(1 / 50)
            self.loop.at(self.loop.now_ms + backoff_ms, process.context, callback)

    def _add(self, table, link, amount):
        table[link] = table.get(link, 0) + amount

        def undo():
            table[link] -= amount
            if not table[link]:
                del table[link]
                self.changed()

        return undo


class Listener:
    def __init__(self, network, port, accept):
        self.port = port
        self.accept = accept
        self._network = network

    def close(self):
        if self._network.listener is self:
            self._network.listener = None


class Network:
    """One process's network port."""

    def __init__(self, wires, process, host):
        self.wires = wires
        self.process = process
        self.host = host
        self.listener = None
        self.sockets = {}
        self.up = True
        self.powered = True

    async def listen(self, address, accept):
        self.listener = Listener(self, address.port, accept)
        return self.listener

    async def connect(self, address, protocol):
        wires, loop, host = self.wires, self.wires.loop, address.host
        machine = wires.machines[host]
        connected = loop.create_future()

        def refuse():
            if not connected.done():
                connected.set_exception(ConnectionRefusedError())
                connected.exception()  # its caller may be cancelled before it looks

        def attempt():
            if connected.done():
                return
            both_ways = wires.is_open(self.host, host) and wires.is_open(host, self.host)
            remote = machine.process and machine.process.ports.network
            if not (both_ways and machine.powered):
                wires.when_changed(self.process, attempt)
            elif remote is None or remote.listener is None:
                if wires.refusal_ms and self.process.machine is not None:
                    loop.at(loop.now_ms + wires.refusal_ms, self.process.context, refuse)
                else:
                    refuse()
            else:
                near, far = Socket(self, address.port), Socket(remote, address.port)
                near.peer, far.peer = far, near
                loop.call_soon(far.open, remote.listener.accept, context=remote.process.context)
                near.open(lambda: protocol)
                connected.set_result(None)

        round_trip_ms = wires.travel_ms(self.host, host) + wires.travel_ms(host, self.host)
        loop.at(loop.now_ms + round_trip_ms, self.process.context, attempt)
        await connected

    def die(self, *, powered):
        """The kernel ends a dead process's connections. Without power, nobody is told."""
        self.listener = None
        self.powered = powered
        if powered:
            for socket in list(self.sockets):
                socket.send(_END)
        self.up = False

    def reset(self):
        """Break every connection, as a firewall that forgets them does."""
        for socket in list(self.sockets):
            socket.abort()


class Socket:
    """One end of a connection: an asyncio transport."""

    def __init__(self, network, port):
        self.network = network
        self.peer = None
        self._port = port
        self._protocol = None
        self._closing = False
        self._reading = True
        self._inbox = deque()
        self._last_arrival_ms = 0
        self._last_sent = _END
        network.sockets[self] = None

    def open(self, make_protocol):
        self._protocol = make_protocol()
        self._protocol.connection_made(self)
        if self._closing:
            self._protocol.connection_lost(None)

    def get_extra_info(self, name):
        return ((self if name == "sockname" else self.peer).network.host, self._port)

    def is_closing(self):
        return self._closing

    def write(self, data):
        if self._closing or not self.network.up or not data:
            return
        if self.peer.network.powered:
            self.send(bytes(data))
        else:
            self._retransmit()

    def writelines(self, parts):
        self.write(b"".join(parts))

    def abort(self):
        if self._closing:
            return
        self._closing = True
        network = self.network
        del network.sockets[self]
        if network.up:
            self.send(_END)
        if self._protocol is not None:
            network.wires.loop.call_soon(
                self._protocol.connection_lost, None, context=network.process.context
            )

    close = abort

    def pause_reading(self):
        self._reading = False

    def resume_reading(self):
        self._reading = True
        self.network.wires.loop.call_soon(self._deliver)

    def send(self, data):
        network, peer = self.network, self.peer
        wires = network.wires
        travel_ms = wires.travel_ms(network.host, peer.network.host)
        when_ms = max(wires.loop.now_ms + travel_ms, self._last_arrival_ms)
        wires.digest = zlib.crc32(data or b"", wires.digest ^ int(when_ms))
        catches_up = wires.loop.now_ms < when_ms == self._last_arrival_ms
        if catches_up and data is not _END and self._last_sent is not _END:
            self._last_sent += data  # as in TCP, what arrives together is read together
        else:
            self._last_arrival_ms = when_ms
            self._last_sent = _END if data is _END else bytearray(data)
            wires.loop.at(when_ms, peer.network.process.context, peer._arrive, self._last_sent)
        network.process.touch()

    def _retransmit(self):
        """A machine that has booted since knows nothing of this connection, and says so."""
        network = self.network
        if network.wires.machines[self.peer.network.host].powered:
            self.peer.send(_END)
        else:
            network.wires.when_changed(network.process, self._retransmit)

    def _arrive(self, data):
        self._inbox.append(data)
        if len(self._inbox) == 1:
            self._deliver()

    def _deliver(self):
        network, inbox, source = self.network, self._inbox, self.peer.network
        while inbox and self._reading and not self._closing:
            if not network.wires.is_open(source.host, network.host):
                network.wires.when_changed(network.process, self._retry)
                return
            network.process.touch()
            data = inbox.popleft()
            if data is _END:
                self.abort()
            else:
                self._protocol.data_received(bytes(data))

    def _retry(self):
        if self.peer.network.powered:
            self._deliver()
        else:  # the bytes that were held up went with the sender's memory
            self._inbox.clear()
