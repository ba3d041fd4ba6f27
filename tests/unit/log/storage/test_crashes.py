"""Seeded histories of one log, with crashes at any step, checked against a list of batches."""

import asyncio
import contextlib

import pytest

from tests.support.rigs.log import DAY, NOW, Killed, committed, content, with_rig
from tinybroker.log.storage import moving
from tinybroker.log.storage.unified_log import appending
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError

SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 80))]
STEPS = 250


@pytest.fixture(autouse=True)
def frequent_saves(monkeypatch):
    monkeypatch.setattr(appending, "SAVE_INTERVAL_BYTES", 900)
    monkeypatch.setattr(moving, "_SLICE_BYTES", 600)


class History:
    """`batches` has every batch that was appended and not truncated, even if deleted since."""

    def __init__(self, rig, policy):
        self.rig, self.random, self.compacted = rig, rig.random, "compact" in policy
        rig.settings["log.cleaner.dedupe.buffer.size"] = self.random.choice([500, 1 << 20])
        rig.settings["log.dirs"] = "/a,/b"
        self.settings = {
            "cleanup.policy": policy,
            "internal.segment.bytes": self.random.choice([700, 2000, 20_000]),
            "index.interval.bytes": self.random.choice([0, 300]),
            "retention.bytes": self.random.choice([-1, 5000]),
            "retention.ms": -1,
            "min.cleanable.dirty.ratio": 0.1,
        }
        self.log = rig.log(self.settings)
        self.batches = []
        self.epoch = self.safe_offset = self.start_offset = 0

    async def step(self):
        actions = {
            self.append: 50, self.commit: 12, self.flush: 3, self.roll: 3, self.truncate: 3,
            self.new_epoch: 3, self.delete_records: 1, self.upkeep: 5, self.checkpoint: 4,
            self.toggle_full: 1, self.restart: 2, self.crash: 4, self.move: 2,
            self.meanwhile: 3,
        }  # fmt: skip
        await self.attempt(self.random.choices(list(actions), list(actions.values()))[0])
        if self.random.random() < 0.2:
            await self.check()
        for _ in range(self.random.randrange(3)):
            await asyncio.sleep(0)

    async def attempt(self, action):
        try:
            await action()
        except KafkaError as error:
            assert error.code == ErrorCode.KAFKA_STORAGE_ERROR and self.rig.disk.full, error
            self.rig.disk.full = False

    async def append(self):
        log, random = self.log, self.random
        producer_id = random.choice([-1, 1, 2, 3])
        known = log.producer_state.get(producer_id)
        if known and known.transaction_start >= 0 and random.random() < 0.4:
            batch = records.build_marker(
                producer_id=producer_id,
                producer_epoch=0,
                committed=random.random() < 0.5,
                coordinator_epoch=0,
                timestamp=NOW,
            )
        else:
            batch = records.build_batch(
                [self.record() for _ in range(random.randint(1, 3))],
                compression=random.choice([records.Compression.NONE, records.Compression.LZ4]),
                producer_id=producer_id,
                producer_epoch=min(producer_id, 0),
                base_sequence=known.last_sequence + 1 if known else min(producer_id, 0),
                transactional=producer_id > 1,
            )
        placed = records.place_batch(batch, log.log_end_offset, self.epoch)
        self.batches.append((records.read_header(placed), placed))
        try:
            if random.random() < 0.3:
                log.append_replicated(placed)
            else:
                log.append(batch, self.epoch, from_client=not self.batches[-1][0].is_control)
        except KafkaError:
            self.batches.pop()
            raise

    def record(self):
        random = self.random
        value = None if random.random() < 0.15 else random.randbytes(random.randrange(60))
        return records.Record(b"%d" % random.randrange(12), value, NOW + random.randrange(500))

    async def commit(self):
        ends = [header.next_offset for header, _ in self.batches[-4:]]
        self.log.high_watermark = max(self.log.high_watermark, self.random.choice(ends or [0]))

    async def flush(self):
        await self.log.flush()
        self.safe_offset = self.log.log_end_offset

    async def roll(self):
        self.log.roll()

    async def truncate(self):
        offset = self.random.randint(self.log.high_watermark, self.log.log_end_offset)
        kept = [entry for entry in self.batches if entry[0].next_offset <= offset]
        end_offset = kept[-1][0].next_offset if kept else 0
        if end_offset >= self.log.high_watermark:
            self.safe_offset = min(self.safe_offset, end_offset)
            await self.log.truncate_to(offset)
            self.batches = kept
            self.epoch += 1

    async def new_epoch(self):
        self.epoch += 1
        self.log.assign_epoch(self.epoch)

    async def delete_records(self):
        offset = self.random.randint(self.log.log_start_offset, self.log.last_stable_offset)
        offset = max((h.next_offset for h, _ in self.batches if h.next_offset <= offset), default=0)
        await self.log.advance_start(offset)
        self.start_offset = max(self.start_offset, offset)

    async def upkeep(self):
        self.rig.clock.skew_ms += self.random.choice([0, 0, DAY])
        await self.rig.store.catch_up()

    async def checkpoint(self):
        await self.rig.store.checkpoint()

    async def move(self):
        await self.rig.store.move(self.log, self.random.choice(["/a", "/b"]))

    async def meanwhile(self):
        """Change the log while workers flush, compact or move it."""
        self.rig.disk.full = False
        work = self.random.choice([self.upkeep, self.move, self.log.flush])
        task = asyncio.create_task(work())
        while not task.done():
            await asyncio.sleep(0)
            if self.random.random() < 0.15:
                changes = [self.append, self.commit, self.truncate, self.delete_records]
                await self.random.choice(changes)()
        await task

    async def toggle_full(self):
        self.rig.disk.full = not self.rig.disk.full

    async def restart(self):
        self.safe_offset = self.log.log_end_offset
        await self.rig.stop()
        await self.reopen()

    async def crash(self):
        rig, random = self.rig, self.random
        how = random.choice(["kill", "power_off"])
        rig.disk.full = False
        rig.die_after(random.randrange(random.choice([5, 25, 80])))
        actions = [self.append, self.roll, self.truncate, self.delete_records, self.upkeep]
        with contextlib.suppress(Killed):
            for _ in range(4):
                await random.choice([*actions, self.flush, self.checkpoint, self.move])()
        await rig.bury(how)
        while random.random() < 0.3:  # and again, in the middle of recovery
            rig.die_after(random.randrange(6))
            with contextlib.suppress(Killed):
                rig.open()
            await rig.bury(random.choice(["kill", how]))
        await self.reopen()

    async def reopen(self):
        self.rig.disk.full = False
        log = self.log = self.rig.log(self.settings)
        assert log.log_end_offset >= self.safe_offset, "flushed records were lost"
        assert log.log_start_offset >= self.start_offset or not log.log_end_offset
        self.start_offset = min(self.start_offset, log.log_start_offset)
        self.batches = [each for each in self.batches if each[0].next_offset <= log.log_end_offset]
        # What has been compacted was committed, and replication would never truncate it.
        log.high_watermark = log.log_end_offset
        self.epoch += 1
        await self.check()

    async def check(self):
        log = self.log
        assert log.log_end_offset == (self.batches[-1][0].next_offset if self.batches else 0)
        assert log.log_start_offset <= log.high_watermark <= log.log_end_offset
        live = [entry for entry in self.batches if entry[0].next_offset > log.log_start_offset]
        data = content(log, self.random.choice([1, 500, 1 << 20]))
        if not self.compacted:
            assert data == b"".join(batch for _, batch in live)
            for header, _ in live:
                assert log.epoch_cache.epoch_at(header.base_offset) == header.leader_epoch
        await self.check_times(data)
        if not log.log_start_offset:
            self.check_producers()
        self.check_committed()

    async def check_times(self, data):
        stored = [r for _, batch in records.iter_batches(data) for r in records.read_records(batch)]
        stored = [record for record in stored if record.offset >= self.log.log_start_offset]
        timestamp = NOW + self.random.randrange(520)
        found = await self.log.offset_for_time(timestamp)
        expected = next((r for r in stored if r.timestamp >= timestamp), None)
        assert (found and found[:2]) == (expected and (expected.timestamp, expected.offset))
        found, expected = (
            await self.log.max_timestamp(),
            max(stored, key=lambda r: r.timestamp, default=None),
        )
        assert (found and found[:2]) == (expected and (expected.timestamp, expected.offset))

    def check_producers(self):
        open_since, sequences = {}, {}
        for header, _ in self.batches:
            if header.is_control:
                del open_since[header.producer_id]
            elif header.producer_id >= 0:
                sequences[header.producer_id] = header.last_sequence
                if header.is_transactional:
                    open_since.setdefault(header.producer_id, header.base_offset)
        active = self.log.producer_state.active()
        starts = {p.producer_id: p.transaction_start for p in active if p.transaction_start >= 0}
        assert starts == open_since
        if self.rig.clock.wall_ms() == NOW:  # none has expired
            assert {p.producer_id: p.last_sequence for p in active} == sequences

    def check_committed(self):
        start, end = self.log.log_start_offset, self.log.last_stable_offset
        expected, pending = [], {}
        for header, batch in self.batches:
            if header.is_control:
                written = pending.pop(header.producer_id, [])
                expected += written if records.read_marker(batch).committed else []
            elif header.is_transactional:
                pending.setdefault(header.producer_id, []).extend(records.read_records(batch))
            else:
                expected += records.read_records(batch)
        expected = sorted((r for r in expected if start <= r.offset < end), key=lambda r: r.offset)
        seen = committed(self.log)
        if self.compacted:
            assert set(seen) <= set(expected)
            assert latest_values(seen) == latest_values(expected)
        else:
            assert seen == expected


def latest_values(stored):
    latest = {record.key: record.value for record in stored}
    return {key: value for key, value in latest.items() if value is not None}


@pytest.mark.parametrize("policy", ["delete", "compact", "compact,delete"])
@pytest.mark.parametrize("seed", SEEDS)
@with_rig
async def test_a_log_is_what_was_appended_whatever_befalls_it(rig, seed, policy):
    history = History(rig, policy)
    for _ in range(STEPS):
        await history.step()
    await history.check()
