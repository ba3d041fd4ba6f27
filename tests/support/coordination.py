"""A coordinator's surroundings: a log, a clock and a loop that the test moves by hand."""

import asyncio
import heapq
import itertools
from random import Random

from tinybroker.config.broker import BrokerConfig
from tinybroker.metadata.delta import Delta
from tinybroker.metadata.image import PartitionState
from tinybroker.metadata.records import TopicRecord
from tinybroker.metadata.replay import replay
from tinybroker.metadata.view import MetadataView
from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError

_EPOCH_MS = 1_800_000_000_000
_TURNS_TO_SETTLE = 30


class MemoryLog:
    """A `LeaderLog`. It commits at once unless `stalled`, and refuses writes with `refusal`."""

    def __init__(self, index=0):
        self.index = index
        self.leader_epoch = 0
        self.log_start_offset = self.log_end_offset = self.high_watermark = 0
        self.stalled = False
        self.refusal = None
        self.batches = []
        self._waiters = []

    def read(self, offset, max_bytes):
        return next((b for b in self.batches if records.read_header(b).next_offset > offset), b"")

    def write(self, batch, *, transaction_version=0):
        if self.refusal:
            raise KafkaError(self.refusal)
        self.batches.append(records.place_batch(batch, self.log_end_offset, self.leader_epoch))
        self.log_end_offset = records.read_header(self.batches[-1]).next_offset
        if not self.stalled:
            self.commit()
        return self.log_end_offset

    def committed(self, end_offset, timeout_ms):
        future = asyncio.get_running_loop().create_future()
        if end_offset <= self.high_watermark:
            future.set_result(None)
        else:
            self._waiters.append(future)
        return future

    def commit(self):
        self.high_watermark = self.log_end_offset
        while self._waiters:
            self._waiters.pop(0).set_result(None)

    def fail_waiters(self, code):
        while self._waiters:
            self._waiters.pop(0).set_exception(KafkaError(code))

    def change_leader(self):
        """Start the next epoch, as a replica that has only what was committed."""
        self.fail_waiters(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        self.leader_epoch += 1
        self.log_end_offset = self.high_watermark
        self.batches = [
            b for b in self.batches if records.read_header(b).base_offset < self.high_watermark
        ]
        self.stalled, self.refusal = False, None

    def compact(self):
        """Keep the last record of each key outside transactions, unless that is a tombstone."""
        plain = [b for b in self.batches if not records.read_header(b).is_transactional]
        last = {record.key: record for b in plain for record in records.read_records(b)}

        def kept(batch):
            return [r for r in records.read_records(batch) if last[r.key] == r and r.value]

        self.batches = [
            records.rebuild_batch(b, kept(b)) if b in plain else b for b in self.batches
        ]


class _Timer:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class _HandClock(Clock):
    def __init__(self):
        super().__init__()
        self.now_ms = 0
        self.timers = []
        self._order = itertools.count()

    def monotonic_ms(self):
        return self.now_ms

    def wall_ms(self):
        return _EPOCH_MS + self.now_ms

    def call_later(self, delay_ms, callback):
        timer = _Timer(callback)
        heapq.heappush(self.timers, (self.now_ms + delay_ms, next(self._order), timer))
        return timer


class _InlineWorkers:
    async def run(self, work):
        return work()


class Bench:
    """Ports, tasks and metadata. The loop runs, and time passes, only when the test says so."""

    def __init__(self, settings=None):
        self.config = BrokerConfig.parse(settings or {})
        self._loop = asyncio.new_event_loop()
        self._crashes = []
        self._loop.run_until_complete(self._build())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tasks.cancel_all()
        self._loop.run_until_complete(self.tasks.join())
        self._loop.close()

    def add_topic(self, name, partitions=1):
        """Create a topic, or change its number of partitions."""
        image = self.metadata.image
        if name not in image.topics:
            replay(
                image, [TopicRecord(name=name, topic_id=self.ports.random.randbytes(16))], Delta()
            )
        topic = image.topics[name]
        topic.partitions = [PartitionState((1,), (1,), 1)] * partitions
        image.offset += 1
        return topic

    def begin(self, coroutine):
        """Run a coroutine as far as it gets, and return its task."""
        task = self._loop.create_task(coroutine)
        self.settle()
        return task

    def finish(self, coroutine):
        return self.begin(coroutine).result()

    def settle(self):
        async def turns():
            for _ in range(_TURNS_TO_SETTLE):
                await asyncio.sleep(0)

        self._loop.run_until_complete(turns())
        if self._crashes:
            raise self._crashes[0]

    def advance(self, ms):
        clock = self.ports.clock
        end_ms = clock.now_ms + ms
        while clock.timers and clock.timers[0][0] <= end_ms:
            clock.now_ms, _, timer = heapq.heappop(clock.timers)
            if timer.callback:
                self._loop.call_soon(timer.callback)
                self.settle()
        clock.now_ms = end_ms

    async def _build(self):
        self.ports = Ports(_HandClock(), None, None, _InlineWorkers(), Random(0))
        self.tasks = Tasks(self.ports.clock, self._crashes.append)
        self.metadata = MetadataView(1, self.config, self.ports.clock)
