import pytest

from tests.support.coordination import Bench, MemoryLog
from tinybroker.coordination.records import Outcome, Record, RecordFormats
from tinybroker.coordination.runtime import LOAD_WAIT_MS, Runtime
from tinybroker_protocol import records
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages.group_metadata_key import GroupMetadataKey
from tinybroker_protocol.messages.group_metadata_value import GroupMetadataValue


class Registers:
    def __init__(self):
        self.values = {}

    def replay(self, record, offset, producer_id):
        self.values[record.key.group] = record.value.generation


def entry(name, value):
    return Record(GroupMetadataKey(group=name), GroupMetadataValue(generation=value))


class Rig(Bench):
    def __init__(self):
        super().__init__()
        self.add_topic("state")
        self.log = MemoryLog()
        self.events = []
        self.runtime = Runtime(
            self.ports,
            self.tasks,
            self.metadata,
            topic="state",
            formats=RecordFormats({2: (GroupMetadataKey, GroupMetadataValue)}),
            new_state=Registers,
            commit_timeout_ms=lambda: 5000,
            on_loaded=lambda shard: self.events.append(f"loaded {shard.epoch}"),
            on_unloaded=lambda shard: self.events.append(f"unloaded {shard.epoch}"),
        )
        self.runtime.elected(self.log)

    def put(self, name, value):
        return self.begin(self.runtime.run(name, lambda _: Outcome("done", [entry(name, value)])))

    def get(self, name):
        return self.begin(self.runtime.run(name, lambda state: Outcome(state.values.get(name))))

    def fail_over(self):
        self.runtime.resigned(0)
        self.log.change_leader()
        self.runtime.elected(self.log)


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


def test_an_empty_partition_is_loaded_at_once(rig):
    assert rig.events == ["loaded 0"]


def test_writes_reads_and_refusals_all_wait_for_the_commit(rig):
    def refuse(state):
        raise KafkaError(ErrorCode.ILLEGAL_GENERATION)

    rig.log.stalled = True
    write, read = rig.put("a", 1), rig.get("a")
    refusal = rig.begin(rig.runtime.run("a", refuse))
    assert not (write.done() or read.done() or refusal.done())
    rig.log.commit()
    rig.settle()
    assert (write.result(), read.result()) == ("done", 1)
    assert refusal.exception().code == ErrorCode.ILLEGAL_GENERATION


def test_nobody_sees_a_write_that_a_fail_over_loses(rig):
    rig.put("a", 1)
    rig.log.stalled = True
    waiting = [rig.put("a", 2), rig.get("a")]
    rig.fail_over()
    assert rig.get("a").result() == 1
    assert [task.exception().code for task in waiting] == [ErrorCode.NOT_COORDINATOR] * 2
    assert rig.events == ["loaded 0", "unloaded 0", "loaded 1"]


def test_a_new_leader_answers_only_once_what_it_inherited_is_committed(rig):
    rig.log.stalled = True
    rig.finish(rig.runtime.shard_at(0)).write([entry("a", 1)])
    rig.runtime.elected(rig.log)
    read = rig.get("a")
    assert not read.done()
    rig.log.commit()
    rig.settle()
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
    assert rig.put("a", 1).exception().code == told
    assert rig.get("a").result() is None


def test_a_commit_that_times_out_may_still_happen(rig):
    rig.log.stalled = True
    write = rig.put("a", 1)
    rig.log.fail_waiters(ErrorCode.REQUEST_TIMED_OUT)
    rig.log.commit()
    assert rig.get("a").result() == 1
    assert write.exception().code == ErrorCode.COORDINATOR_NOT_AVAILABLE


def test_a_long_load_lets_others_run_and_is_reported_after_a_short_wait(rig):
    shard = rig.finish(rig.runtime.shard_at(0))
    for value in range(200):
        shard.write([entry("a", value)])
    rig.fail_over()
    impatient = rig.get("a")
    rig.advance(LOAD_WAIT_MS)
    assert impatient.exception().code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    patient = rig.get("a")
    while not patient.done():
        rig.settle()
    assert patient.result() == 199


def test_a_load_ends_with_the_leadership(rig):
    rig.put("a", 1)
    rig.fail_over()
    rig.runtime.resigned(0)
    assert rig.get("a").exception().code == ErrorCode.NOT_COORDINATOR
    assert rig.events == ["loaded 0", "unloaded 0"]


def test_an_unknown_type_of_record_is_skipped_and_an_unreadable_one_is_named(rig):
    rig.log.write(records.build_batch([records.Record(b"\x7f\x00", b"later", 0)]))
    rig.put("a", 1)
    rig.fail_over()
    assert rig.get("a").result() == 1
    rig.log.write(records.build_batch([records.Record(b"\x00\x02\x00\x09", None, 0)]))
    rig.fail_over()
    error = rig.get("a").exception()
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
    rig.fail_over()
    rig.advance(100)
    assert fired == [10]


def test_a_load_that_the_disk_refuses_is_tried_again(rig, monkeypatch):
    def out_of_descriptors(offset, max_bytes):
        raise KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, "Too many open files")

    rig.put("a", 1)
    with monkeypatch.context() as patch:
        patch.setattr(rig.log, "read", out_of_descriptors)
        rig.fail_over()
        waiting = rig.get("a")
        rig.advance(10 * LOAD_WAIT_MS)
        assert waiting.exception() is not None
    rig.advance(LOAD_WAIT_MS)
    assert rig.get("a").result() == 1
