"""A log store on a disk in memory, with a clock that tests move and workers that run in place."""

import asyncio
import contextlib
import functools
import inspect
from random import Random

import pytest

from tests.support.memory_disk import MemoryDisk
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.topic import TopicConfig
from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock
from tinybroker.ports.tasks import Tasks
from tinybroker.storage.store import LogStore
from tinybroker_protocol import records

NOW = 1_800_000_000_000
HOUR = 3_600_000
DAY = 24 * HOUR
TOPIC_ID = b"the-first-topic!"


class Killed(Exception):
    """The process that was using the disk is dead."""


class _StillClock(Clock):
    def __init__(self, rig):
        super().__init__()
        self._rig = rig

    def wall_ms(self):
        return self._rig.now_ms


class _Workers:
    """Lets the loop run before and after each piece of work, as a thread would."""

    def __init__(self):
        self.before_work = None

    async def run(self, work):
        await asyncio.sleep(0)
        if self.before_work:
            self.before_work()
        result = work()
        await asyncio.sleep(0)
        return result

    def close(self):
        pass


class Rig:
    def __init__(self, settings=None, *, disk=None, seed=0):
        self.now_ms = NOW
        self.disk = disk or MemoryDisk(lambda: self.now_ms)
        self.random = Random(seed)
        self.workers = _Workers()
        self.ports = Ports(_StillClock(self), self.disk, None, self.workers, self.random)
        self.settings = {"log.dirs": "/data", **(settings or {})}
        self.crashes = []
        self.tasks = Tasks(self.ports.clock, self.crashes.append)
        self.store = None

    def open(self, **options):
        config = self.config = BrokerConfig.parse(self.settings)
        self.tasks = Tasks(self.ports.clock, self.crashes.append)
        self.store = LogStore(self.ports, self.tasks, lambda: config, **options)
        self.store.open()
        return self.store

    def log(self, settings=None, *, topic="orders", topic_id=TOPIC_ID, index=0):
        if self.store is None:
            self.open()
        overrides = {name: str(value) for name, value in (settings or {}).items()}
        config = TopicConfig.resolve(self.config, overrides)
        return self.store.get_or_create(topic, topic_id, index, config)

    async def stop(self, broker_epoch=7):
        await self.store.close(broker_epoch)
        await self.kill()

    async def kill(self):
        self.tasks.cancel_all()
        await self.tasks.join()
        if self.store is not None:
            self.store.abort()
        self.store = None

    async def power_off(self):
        await self.kill()
        self.disk.power_loss(self.random)

    async def restart(self, how, log):
        """Go down by `stop`, `kill` or `power_off`, and return the same partition's new log."""
        await getattr(self, how)()
        return self.open().get_or_create(log.topic, log.topic_id, log.index, log.config)

    def die_after(self, changes):
        """Let the disk take so many more changes. All later ones raise `Killed`."""

        def count():
            nonlocal changes
            changes -= 1
            if changes < 0:
                raise Killed

        self.disk.before_change = count

    async def bury(self, how):
        """After `die_after`, end the dead process by `kill` or `power_off`."""
        await getattr(self, how)()
        self.disk.kill()
        self.disk.before_change = None
        self.crashes[:] = [crash for crash in self.crashes if not isinstance(crash, Killed)]

    def files(self, log, suffix):
        names = self.disk.list_dir(log.path)
        return [f"{log.path}/{name}" for name in names if name.endswith(suffix)]

    def read(self, path):
        with contextlib.closing(self.disk.open(path)) as file:
            return file.read(0, file.size())

    def write(self, path, content):
        with contextlib.closing(self.disk.open(path, create=True)) as file:
            file.truncate(0)
            file.write(0, [content])
            file.sync()

    def flip(self, path, position, bits=0x10):
        content = bytearray(self.read(path))
        content[position] ^= bits
        self.write(path, content)


def with_rig(test):
    """Run an async test on a loop of its own. Its first argument is a new `Rig`."""

    async def main(**arguments):
        rig = Rig(seed=arguments.get("seed", 0))
        await test(rig, **arguments)
        await rig.kill()
        assert rig.crashes == []

    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(main(**arguments))

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return run


@contextlib.contextmanager
def refused(code):
    with pytest.raises(Exception) as caught:
        yield caught
    assert getattr(caught.value, "code", caught.value) == code


def batch(*values, key=None, timestamp=NOW, **options):
    return records.build_batch([records.Record(key, v, timestamp) for v in values], **options)


def idempotent(producer_id, sequence, *values, epoch=0, **options):
    options = {"producer_epoch": epoch, "base_sequence": sequence, **options}
    return batch(*(values or [b"v"]), producer_id=producer_id, **options)


def transactional(producer_id, sequence, *values, **options):
    return idempotent(producer_id, sequence, *values, transactional=True, **options)


def end_transaction(log, producer_id, *, commit, epoch=0, coordinator_epoch=0, version=0):
    marker = records.build_marker(
        producer_id=producer_id,
        producer_epoch=epoch,
        committed=commit,
        coordinator_epoch=coordinator_epoch,
        timestamp=NOW,
    )
    leader_epoch = max(log.epochs.latest, 0)
    return log.append(marker, leader_epoch, from_client=False, transaction_version=version)


def fill(log, count, *, size=100, epoch=0):
    """Append batches of one record each, whose value begins with its offset, and commit them."""
    for _ in range(count):
        log.append(batch((b"%d " % log.log_end_offset).ljust(size, b".")), epoch)
    log.high_watermark = log.log_end_offset


def content(log, max_bytes=1 << 20):
    """All the batches that a reader gets."""
    parts, offset = [], log.log_start_offset
    while offset < log.log_end_offset:
        data, offset = log.read_span(offset, max_bytes)
        assert data
        parts.append(data)
    return b"".join(parts)


def offsets(data):
    return [record.offset for record in records.iter_records(data)]


def committed(log):
    """The records that a `read_committed` consumer sees."""
    start, end = log.log_start_offset, log.last_stable_offset
    waiting = sorted(log.aborted_transactions(start, end), key=lambda abort: -abort[1])
    aborting, seen = set(), []
    for header, data in records.iter_batches(content(log)):
        while waiting and waiting[-1][1] <= header.last_offset:
            aborting.add(waiting.pop()[0])
        if header.is_control:
            marker = records.read_marker(data)
            if marker is not None and not marker.committed:
                aborting.discard(header.producer_id)
        elif not (header.is_transactional and header.producer_id in aborting):
            seen += [each for each in records.read_records(data) if start <= each.offset < end]
    return seen
