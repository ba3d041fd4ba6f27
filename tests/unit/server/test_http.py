"""The HTTP server, against Python's own client and against raw bytes."""

import asyncio
import contextlib
import http.client
import socket
import threading
from http import HTTPStatus

import pytest

from tests.support.waiting import wait_until
from tinybroker.config.address import Address
from tinybroker.ports.clock import Clock
from tinybroker.ports.os_network import OsNetwork
from tinybroker.ports.tasks import Tasks
from tinybroker.server.http.messages import HttpLimits, HttpResponse
from tinybroker.server.http.server import HttpServer
from tinybroker.server.node.system import new_event_loop

LIMITS = HttpLimits(connections=3, body_bytes=1000, head_bytes=1000)


class Site:
    def __init__(self):
        self.waiting = 0
        self.streamed = 0
        self.stream_closed = False
        self.crashes = []

    async def handle(self, request):
        if request.path == "/wait":
            self.waiting += 1
            try:
                await asyncio.Event().wait()
            finally:
                self.waiting -= 1
        if request.path == "/bug":
            raise KeyError("a bug")
        if request.path == "/stream":
            return HttpResponse(HTTPStatus.OK, self.stream(int(request.query)))
        echo = f"{request.method} {request.path} {request.query} {request.headers.get('x')} "
        return HttpResponse(HTTPStatus.OK, echo.encode() + request.body)

    async def stream(self, parts):
        try:
            for _ in range(parts):
                self.streamed += 1
                yield bytes(1 << 16)
        finally:
            self.stream_closed = True

    async def listen(self, limits):
        self.tasks = Tasks(Clock(), self.crashes.append)
        self.server = HttpServer(self.tasks, self.handle, limits)
        self.listener = await OsNetwork().listen(Address("127.0.0.1", 0), self.server.accept)

    async def close(self):
        self.listener.close()
        self.server.close()
        await self.tasks.join()


@pytest.fixture
def serve():
    loop = new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    site = Site()
    with contextlib.ExitStack() as stack:

        def connect(sent=b""):
            address = ("127.0.0.1", site.listener.port)
            connection = stack.enter_context(socket.create_connection(address, 30))
            connection.sendall(sent)
            return connection

        def start(**changes):
            asyncio.run_coroutine_threadsafe(site.listen(LIMITS._replace(**changes)), loop).result()
            site.connect = connect
            site.client = http.client.HTTPConnection("127.0.0.1", site.listener.port, timeout=30)
            stack.callback(site.client.close)
            return site

        yield start
    asyncio.run_coroutine_threadsafe(site.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    assert site.crashes == []


def ask(site, *arguments, **options):
    site.client.request(*arguments, **options)
    response = site.client.getresponse()
    return response.status, response.read()


def get(path, *headers):
    return "\r\n".join([f"GET {path} HTTP/1.1", "Host: h", *headers, "", ""]).encode()


def test_one_connection_carries_requests_with_any_kind_of_body(serve):
    site = serve()
    assert ask(site, "POST", "/a%20b?c=d", b"body", {"X": "1"}) == (200, b"POST /a%20b c=d 1 body")
    first = site.client.sock
    assert ask(site, "PUT", "/", iter([b"in ", b"chunks"])) == (200, b"PUT /  None in chunks")
    assert ask(site, "HEAD", "/") == ask(site, "HEAD", "/stream?3") == (200, b"")
    assert ask(site, "GET", "/stream?3") == (200, bytes(3 << 16))
    assert ask(site, "GET", "/bug")[0] == 500
    assert site.client.sock is first


def test_requests_that_are_sent_ahead_are_answered_in_order(serve):
    ahead = b"".join(get(f"/{number}") for number in range(200))
    last = get("/last", "X: 1", "X: 2", "Connection: close")
    answers = serve().connect(ahead + last).makefile("rb").read()
    paths = [part.split()[0] for part in answers.split(b"GET /")[1:]]
    assert paths == [*(b"%d" % number for number in range(200)), b"last"]
    assert answers.endswith(b"1, 2 ")


@pytest.mark.parametrize("end", [b"\r\n", b"\n"])
def test_a_request_needs_no_host(serve, end):
    sent = end.join([b"GET /a HTTP/1.1", b"", b"GET /b HTTP/1.1", b"Connection: close", b"", b""])
    answers = serve().connect(sent).makefile("rb").read()
    assert answers.count(b"HTTP/1.1 200") == 2 and answers.endswith(b"GET /b  None ")


def test_a_client_that_asks_first_is_told_to_send_its_body(serve):
    connection = serve().connect(get("/", "Expect: 100-continue", "Content-Length: 2"))
    assert connection.recv(100).startswith(b"HTTP/1.1 100")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (get("/", "no colon"), 400),
        (get("/", "Host: again"), 400),
        (b"\x00\x00\x00\x10kafka", 400),
        (get("/", "X: " + "x" * 2000), 431),
        (get("/" + "x" * 2000)[:-4], 431),
        (get("/", "Content-Length: 1001"), 413),
        (get("/", "Transfer-Encoding: chunked") + b"3e9\r\n" + bytes(1001), 413),
        (get("/", "Transfer-Encoding: gzip"), 501),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_or_large_request_is_refused(serve, sent, status):
    assert serve().connect(sent).recv(100).startswith(b"HTTP/1.1 %d" % status)


def test_a_client_that_sends_all_of_a_large_body_still_gets_the_refusal(serve):
    status, body = ask(serve(), "POST", "/", bytes(8 << 20))
    assert status == 413 and b"over 1000 bytes" in body


def test_a_slow_request_and_an_idle_connection_are_closed(serve):
    site = serve(transfer_ms=200, idle_ms=20)
    slow, idle = site.connect(get("/")[:-1]), site.connect(get("/"))
    assert idle.makefile("rb").read().startswith(b"HTTP/1.1 200")
    assert slow.recv(1) == b""


def test_a_stream_waits_for_its_client_and_ends_if_that_never_reads(serve):
    site = serve(transfer_ms=200)
    site.connect(get("/stream?100000"))
    wait_until(lambda: site.stream_closed, "the end of the stream")
    assert site.streamed < 1000


def test_a_full_server_drops_the_idle_and_keeps_those_that_it_is_answering(serve):
    site = serve()
    idle = site.connect()
    waiting = [site.connect(get("/wait")) for _ in range(3)]
    assert idle.recv(1) == b""
    wait_until(lambda: site.waiting == 3, "three handlers")
    assert site.connect().recv(1) == b""
    waiting[0].close()
    wait_until(lambda: site.waiting == 2, "the handler of the closed connection to be cancelled")
    assert ask(site, "GET", "/")[0] == 200
