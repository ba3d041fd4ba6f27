"""Raw-socket loads. Requests are encoded beforehand, so the client costs next to nothing."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from socket import MSG_WAITALL
from typing import NamedTuple

from benchmarks import topics
from benchmarks.peers import Peer
from tests.support.topics import Topic, fetch_request, produce_request
from tests.support.wire import Connection
from tinybroker_protocol import framing, records

IN_FLIGHT = 5
RUN_BYTES = 400_000_000
ROUNDS = 5


class Sample(NamedTuple):
    """`amount` is in megabytes or requests."""

    amount: float
    seconds: float
    cpu_seconds: float


def timed(peer: Peer, work: Callable[[], float]) -> Sample:
    cpu, started = peer.cpu_seconds(), time.perf_counter()
    amount = work()
    return Sample(amount, time.perf_counter() - started, peer.cpu_seconds() - cpu)


def rate_per_cpu(samples: Sequence[Sample]) -> float:
    return sum(each.amount for each in samples) / sum(each.cpu_seconds for each in samples)


def touch_memory(directory: Path, size: int) -> None:
    """On a virtual machine, the first touch of a free page can cost more than the write itself."""
    path, block = directory / "touch", bytes(1 << 20)
    with path.open("wb") as file:
        for _ in range(size >> 20):
            file.write(block)
    path.unlink()


def produce(
    address: str, topic: Topic, batch: bytes, count: int, in_flight: int = IN_FLIGHT
) -> list[float]:
    """Send one batch `count` times with `acks=all`. Return when each read of answers ended."""
    frame = framing.encode_request(
        produce_request(topic, {0: batch}), topics.PRODUCE_VERSION, 0, ""
    )
    frames = memoryview(frame * in_flight)
    times = []
    with Connection(address) as connection:
        connection.socket.settimeout(None)  # a time-out costs a poll in every call
        send, receive = connection.socket.sendall, connection.socket.recv
        send(frame)
        answer_size = len(connection.receive_frame()) + framing.SIZE.size
        error_at = len(topic.name) + 17  # the low byte of the partition's error code
        unsent = unanswered = count - 1
        room, data = in_flight, b""
        while unanswered:
            if sending := min(room, unsent):
                send(frames[: sending * len(frame)])
                unsent -= sending
            data += receive(65536) or b"\xff" * answer_size
            room = len(data) // answer_size
            if any(data[error_at::answer_size]):
                raise RuntimeError(f"a write failed: {data[:200]!r}")
            data = data[room * answer_size :]
            unanswered -= room
            times.append(time.perf_counter())
    return times


def fetch(address: str, topic: Topic, batch: bytes, count: int) -> int:
    """Read back `count` equal batches, 1 MB a request, and return the bytes of records received."""
    per_batch, batches = records.read_header(batch).record_count, (1 << 20) // len(batch)
    frames = [
        framing.encode_request(
            fetch_request(topic, {0: 1 + first * per_batch}), topics.FETCH_VERSION, 0, ""
        )
        for first in range(0, count - batches, batches)
    ]
    buffer = memoryview(bytearray(2 << 20))
    with Connection(address) as connection:
        socket = connection.socket
        socket.settimeout(None)
        socket.sendall(b"".join(frames[:IN_FLIGHT]))
        for index in range(len(frames)):
            (size,) = framing.SIZE.unpack(socket.recv(framing.SIZE.size, MSG_WAITALL))
            if socket.recv_into(buffer, size, MSG_WAITALL) < batches * len(batch):
                raise RuntimeError(f"a fetch came back short: {bytes(buffer[:100])!r}")
            if index + IN_FLIGHT < len(frames):
                socket.sendall(frames[index + IN_FLIGHT])
    return len(frames) * batches * len(batch)
