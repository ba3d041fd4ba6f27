"""A client of the schema registry. It speaks HTTP to any node."""

import asyncio
import json

from tests.simulation.client import SCHEMAS, Client
from tests.simulation.violation import Violation

_SUBJECTS = ("a-value", "b-value", "short-lived")


class _Exchange(asyncio.Protocol):
    def __init__(self, request, done, may_send):
        self.transport = None
        self._may_send = may_send
        self._request, self._done, self._received = request, done, b""

    def connection_made(self, transport):
        self.transport = transport
        if self._may_send():
            transport.write(self._request)
        else:
            self._finish(None)

    def data_received(self, data):
        self._received += data
        head, _, body = self._received.partition(b"\r\n\r\n")
        if b"content-length: %d\r\n" % len(body) in head.lower() + b"\r\n" and body:
            self._finish((int(head.split()[1]), json.loads(body)))

    def connection_lost(self, exc):
        self._finish(None)

    def _finish(self, answer):
        if not self._done.done():
            self._done.set_result(answer)


class Registrar(Client):
    """Every schema that it sends is new, so no id and no GUID may come back twice."""

    def __init__(self, world):
        super().__init__(world, "registrar")
        self.kept = []  # the subject, the field and the answer of each acknowledged registration
        self._fields = {}  # by id and by GUID
        self._count = 0

    async def http(self, method, path, body=None):
        """The body of a 200, the code of a 4xx, or None if it is worth trying again."""
        world, machine = self.world, self.any_node()
        content = b"" if body is None else json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.1\r\nHost: {machine.address}\r\n"
        done = world.loop.create_future()

        def is_of_our_cluster():
            """A wiped founder may serve a new cluster, with a registry of its own."""
            return machine.components and machine.components.quorum.cluster == world.quorum.cluster

        exchange = _Exchange(
            f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content,
            done,
            is_of_our_cluster,
        )

        async def connect():
            try:
                await world.outside.ports.network.connect(machine.address, exchange)
            except OSError:
                exchange.connection_lost(None)

        connecting = world.tasks.spawn(connect())
        answer = done.result() if await world.clock.wait(done, self.timeout_ms) else None
        connecting.cancel()
        if exchange.transport is not None:
            exchange.transport.abort()
        world.note("%s %s on %s: %s", method, path, machine, answer)
        if answer is None or answer[0] >= 500:
            return None
        return answer[1] if answer[0] == 200 else answer[1]["error_code"]

    async def until_answered(self, *request):
        while (answer := await self.http(*request)) is None:
            await self.back_off(SCHEMAS)
        self.succeeded()
        return answer

    async def step(self):
        self._count += 1
        subject, field = self.random.choice(_SUBJECTS), f"f{self._count}"
        fields = [{"name": field, "type": "long", "default": 0}]
        body = {"schema": json.dumps({"type": "record", "name": "R", "fields": fields})}
        added = await self.http("POST", f"/subjects/{subject}/versions", body)
        if isinstance(added, int):
            raise Violation("unexpected error", f"registering {field} got {added}")
        for name in ("id", "guid") if added else ():
            if (holder := self._fields.setdefault(added[name], field)) != field:
                raise Violation("schema id given twice", f"{added} is {holder} and {field}")
        if subject == "short-lived":
            await self.http("DELETE", f"/subjects/{subject}")
            await self.http("DELETE", f"/subjects/{subject}?permanent=true")
        elif added:
            self.kept.append((subject, field, added))
        if self.kept:
            _, field, added = self.kept[-1]
            if (found := await self.http("GET", f"/schemas/ids/{added['id']}")) is not None:
                _require(found, field, added)

    async def audit(self):
        listed = await self.until_answered("GET", "/schemas")
        by_version = {(each["subject"], each["version"], each["id"]): each for each in listed}
        for subject, field, added in self.kept:
            _require(by_version.get((subject, added["version"], added["id"])), field, added)


def _require(found, field, added):
    if not (isinstance(found, dict) and f'"{field}"' in found["schema"]):
        raise Violation("lost schema", f"{added} was acknowledged for {field}, and is now {found}")
