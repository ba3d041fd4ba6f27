import asyncio

import pytest

from tests.support.rigs.coordinators import CoordinatorRig
from tinybroker.coordinators.runtime.records import (
    CoordinatorRecord,
    CoordinatorResult,
    RecordFormats,
)
from tinybroker.coordinators.runtime.runtime import LOAD_WAIT_MS, CoordinatorRuntime, Sweep
from tinybroker.coordinators.runtime.topic import CoordinatorTopic, TopicLayout
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.group_metadata_key import GroupMetadataKey
from tinybroker_protocol.messages.group_metadata_value import GroupMetadataValue

SWEEP_MS = 60_000


class Registers:
    def __init__(self):
        self.values = {}

    def replay(self, record, offset, producer_id):
        self.values[record.key.group] = record.value.generation


def entry(name, value):
    return CoordinatorRecord(GroupMetadataKey(group=name), GroupMetadataValue(generation=value))


class RegisterCoordinator:
    """The least that is a `Coordinator`. It notes what the runtime tells it."""

    TOPIC = CoordinatorTopic(
        "state",
        key_type=None,
        key_name="register",
        formats=RecordFormats({2: (GroupMetadataKey, GroupMetadataValue)}),
        layout=lambda config: TopicLayout(1, 1, 1 << 20, {}),
        commit_timeout_ms=lambda config: 5000,
    )
    new_state = Registers

    def __init__(self, host):
        self.runtime = CoordinatorRuntime(self, host)
        self.events = []
        self.may_replace = asyncio.Event()

    def sweeps(self):
        return [Sweep(lambda config: SWEEP_MS, self._count_up)]

    def on_loaded(self, shard):
        self.events.append(f"loaded {shard.epoch}")

    def on_unloaded(self, shard):
        self.events.append(f"unloaded {shard.epoch}")

    async def replace(self, shard, target):
        await self.may_replace.wait()
        shard.write([entry(name, target.values.get(name, 0)) for name in shard.state.values])

    async def _count_up(self, shard):
        values = shard.state.values
        await shard.write_for_each(values, lambda name: [entry(name, values[name] + 1)])


@pytest.fixture
def rig():
    with CoordinatorRig(kind=RegisterCoordinator) as rig:
        yield rig


def put(rig, name, value):
    return rig.begin(
        rig.runtime.run(name, lambda _: CoordinatorResult("done", [entry(name, value)]))
    )


def get(rig, name):
    return rig.begin(rig.runtime.run(name, lambda state: CoordinatorResult(state.values.get(name))))


def test_an_empty_partition_is_loaded_at_once(rig):
    assert rig.coordinator.events == ["loaded 0"]


def test_writes_reads_and_refusals_all_wait_for_the_commit(rig):
    def refuse(state):
        raise KafkaError(ErrorCode.ILLEGAL_GENERATION)

    rig.log.stalled = True
    write, read = put(rig, "a", 1), get(rig, "a")
    refusal = rig.begin(rig.runtime.run("a", refuse))
    assert not (write.done() or read.done() or refusal.done())
    rig.log.commit()
    rig.run_ready()
    assert (write.result(), read.result()) == ("done", 1)
    assert refusal.exception().code == ErrorCode.ILLEGAL_GENERATION


def test_nobody_sees_a_write_that_a_fail_over_loses(rig):
    put(rig, "a", 1)
    rig.log.stalled = True
    waiting = [put(rig, "a", 2), get(rig, "a")]
    rig.fail_over(wait=False)
    assert get(rig, "a").result() == 1
    assert [task.exception().code for task in waiting] == [ErrorCode.NOT_COORDINATOR] * 2
    assert rig.coordinator.events == ["loaded 0", "unloaded 0", "loaded 1"]


def test_a_new_leader_answers_only_once_what_it_inherited_is_committed(rig):
    rig.log.stalled = True
    rig.finish(rig.runtime.shard_at(0)).write([entry("a", 1)])
    rig.runtime.elected(rig.log)
    read = get(rig, "a")
    assert not read.done()
    rig.log.commit()
    rig.run_ready()
    assert read.result() == 1


@pytest.mark.parametrize(
    ("cause", "told"),
    [
        (ErrorCode.NOT_ENOUGH_REPLICAS, ErrorCode.COORDINATOR_NOT_AVAILABLE),
        (ErrorCode.KAFKA_STORAGE_ERROR, ErrorCode.NOT_COORDINATOR),
        (ErrorCode.RECORD_LIST_TOO_LARGE, ErrorCode.MESSAGE_TOO_LARGE),
    ],
)
def test_a_refused_write_changes_nothing(rig, cause, told):
    rig.log.refusal = cause
    assert put(rig, "a", 1).exception().code == told
    assert get(rig, "a").result() is None


def test_a_commit_that_times_out_may_still_happen(rig):
    rig.log.stalled = True
    write = put(rig, "a", 1)
    rig.log.fail_waiters(ErrorCode.REQUEST_TIMED_OUT)
    rig.log.commit()
    assert get(rig, "a").result() == 1
    assert write.exception().code == ErrorCode.COORDINATOR_NOT_AVAILABLE


def test_a_long_load_lets_others_run_and_is_reported_after_a_short_wait(rig):
    shard = rig.finish(rig.runtime.shard_at(0))
    for value in range(200):
        shard.write([entry("a", value)])
    rig.fail_over(wait=False)
    impatient = get(rig, "a")
    rig.advance(LOAD_WAIT_MS)
    assert impatient.exception().code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    patient = get(rig, "a")
    while not patient.done():
        rig.run_ready()
    assert patient.result() == 199


def test_a_load_ends_with_the_leadership(rig):
    put(rig, "a", 1)
    rig.fail_over(wait=False)
    rig.runtime.resigned(0)
    assert get(rig, "a").exception().code == ErrorCode.NOT_COORDINATOR
    assert rig.coordinator.events == ["loaded 0", "unloaded 0"]


def test_an_unknown_type_of_record_is_skipped_and_an_unreadable_one_is_named(rig):
    rig.log.write(records.build_batch([records.Record(b"\x7f\x00", b"later", 0)]))
    put(rig, "a", 1)
    rig.fail_over(wait=False)
    assert get(rig, "a").result() == 1
    rig.log.write(records.build_batch([records.Record(b"\x00\x02\x00\x09", None, 0)]))
    rig.fail_over(wait=False)
    error = get(rig, "a").exception()
    assert error.code == ErrorCode.COORDINATOR_NOT_AVAILABLE
    assert "state-0" in error.message
    assert "offset 2" in error.message


def test_many_records_are_split_into_batches_in_order(rig):
    shard = rig.finish(rig.runtime.shard_at(0))
    shard.write_in_batches([entry("a" * 10_000, value) for value in range(20)])
    assert max(map(len, rig.log.batches)) < 100_000
    assert (rig.log.log_end_offset, list(shard.state.values.values())) == (20, [19])


def test_the_earliest_timer_of_a_key_fires_and_none_outlives_the_leadership(rig):
    shard, fired = rig.finish(rig.runtime.shard_at(0)), []
    for deadline_ms in (20, 10, 30):
        shard.wake_at("key", deadline_ms, lambda at=deadline_ms: fired.append(at))
    shard.wake_at("other", 100, lambda: fired.append("other"))
    rig.advance(50)
    rig.fail_over(wait=False)
    rig.advance(100)
    assert fired == [10]


def test_a_load_that_the_disk_refuses_is_tried_again(rig, monkeypatch):
    def out_of_descriptors(offset, max_bytes):
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, "Too many open files")

    put(rig, "a", 1)
    with monkeypatch.context() as patch:
        patch.setattr(rig.log, "read", out_of_descriptors)
        rig.fail_over(wait=False)
        waiting = get(rig, "a")
        rig.advance(10 * LOAD_WAIT_MS)
        assert waiting.exception() is not None
    rig.advance(LOAD_WAIT_MS)
    assert get(rig, "a").result() == 1


def test_a_sweep_runs_on_its_interval_and_on_request_and_outlives_a_refusal(rig):
    put(rig, "a", 0)
    rig.advance(SWEEP_MS)
    rig.finish(rig.runtime.catch_up())
    assert get(rig, "a").result() == 2
    rig.log.refusal = ErrorCode.NOT_ENOUGH_REPLICAS
    rig.advance(SWEEP_MS)
    rig.log.refusal = None
    rig.advance(SWEEP_MS)
    assert get(rig, "a").result() == 3


def test_a_sweep_of_many_keys_reaches_each_once(rig):
    shard = rig.finish(rig.runtime.shard_at(0))
    shard.write([entry(str(n), 0) for n in range(450)])
    rig.finish(rig.runtime.catch_up())
    assert list(shard.state.values.values()) == [1] * 450


def test_requests_wait_for_a_replacement_and_it_waits_for_the_commit(rig):
    put(rig, "a", 1)
    target = Registers()
    target.values["a"] = 7
    rig.log.stalled = True
    replacing, impatient = rig.replace(target), get(rig, "a")
    rig.advance(LOAD_WAIT_MS)
    assert impatient.exception().code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    patient = get(rig, "a")
    rig.coordinator.may_replace.set()
    rig.run_ready()
    assert not replacing.done()
    rig.log.commit()
    rig.run_ready()
    assert (replacing.result(), patient.result()) == (None, 7)
