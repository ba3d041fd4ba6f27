"""A blocking client that sends exactly the request, and the version, that it is given."""

import collections
import socket

from tinybroker_protocol import framing


class Connection:
    """One connection to "host:port". Requests may be pipelined with `send` and `receive`."""

    def __init__(self, address, *, client_id="tests", timeout=60):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client_id = client_id
        self._correlation_id = 0
        self._unanswered = collections.deque()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def call(self, request, version=None):
        """Send a request, in its newest version unless one is given, and return the response."""
        self.send(request, version)
        return self.receive()

    def send(self, request, version=None, *, expect_response=True):
        version = request.MAX_VERSION if version is None else version
        self._correlation_id += 1
        frame = framing.encode_request(request, version, self._correlation_id, self._client_id)
        self.socket.sendall(frame)
        if expect_response:
            self._unanswered.append((self._correlation_id, request.response_type(), version))

    def receive(self):
        """Return the response to the oldest unanswered request."""
        correlation_id, response_type, version = self._unanswered.popleft()
        frame = self.receive_frame()
        assert framing.response_correlation_id(frame) == correlation_id, "a response out of order"
        return framing.decode_response(response_type, frame, version)

    def receive_frame(self):
        """Return the next frame, without its size. Raise ConnectionError if the broker hung up."""
        (size,) = framing.SIZE.unpack(self._read(framing.SIZE.size))
        return self._read(size)

    def _read(self, size):
        buffer = bytearray(size)
        rest = memoryview(buffer)
        while rest:
            count = self.socket.recv_into(rest)
            if count == 0:
                raise ConnectionError("the broker closed the connection")
            rest = rest[count:]
        return buffer
