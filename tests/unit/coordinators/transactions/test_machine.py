"""The state machine alone, on the paths that requests take too long to reach."""

import itertools
import random

import pytest

from tinybroker.coordinators.transactions import machine
from tinybroker.coordinators.transactions.state import (
    KIP_890,
    LAST_EPOCH,
    TOPIC,
    ProducerIdAndEpoch,
    Status,
    Transaction,
    TransactionsState,
    to_record,
)
from tinybroker_protocol.errors import ErrorCode, KafkaError

PARTITION = ("orders", 0)
WORN_OUT = ProducerIdAndEpoch(7, LAST_EPOCH)
FRESH = ProducerIdAndEpoch(100, 0)


class Script:
    """Every state goes through its stored form, as it does in a coordinator."""

    def __init__(self, producer):
        self._context = machine.TransactionContext(0, itertools.count(FRESH.id).__next__)
        self.state = Transaction(producer, Status.EMPTY, 1000, 0)

    def __call__(self, event, *arguments):
        after = event(self._context, self.state, *arguments)
        loaded = TransactionsState()
        loaded.replay(TOPIC.formats.decode(*TOPIC.formats.encode(to_record("id", after))), 0, -1)
        assert loaded.by_id == {"id": after}
        self.state = after
        return after

    def refusal(self, event, *arguments):
        with pytest.raises(KafkaError) as refused:
            self(event, *arguments)
        return refused.value.code


def replaced(context, state):
    """The next step that replacing the shard's state takes for an id that is not ending."""
    if state.status is Status.ONGOING:
        return machine.end(context, state, state.producer, False, 0)
    return state._replace(status=Status.DEAD)


def ongoing(producer, version=KIP_890):
    script = Script(producer)
    script(machine.add_partitions, producer, [PARTITION], version)
    return script


@pytest.mark.parametrize("claimed", [None, WORN_OUT])
def test_the_last_epoch_is_followed_by_a_new_producer_id(claimed):
    script = Script(WORN_OUT)
    assert script(machine.initialise, 1000, claimed).producer == FRESH
    if claimed:
        assert script(machine.initialise, 1000, claimed).producer == FRESH
    else:
        assert script.refusal(machine.initialise, 1000, WORN_OUT) == ErrorCode.PRODUCER_FENCED


def test_the_last_epochs_markers_go_under_the_old_id_and_the_producer_gets_a_new_one():
    script = ongoing(WORN_OUT)
    decided = script(machine.end, WORN_OUT, True, KIP_890)
    assert (decided.producer, decided.successor) == ((7, 2**15 - 1), FRESH)
    busy = ErrorCode.CONCURRENT_TRANSACTIONS
    assert script.refusal(machine.end, WORN_OUT, True, KIP_890) == busy
    assert script.refusal(machine.end, FRESH, False, KIP_890) == busy
    assert script.refusal(machine.add_partitions, FRESH, [PARTITION], KIP_890) == busy
    assert script.refusal(machine.initialise, 1000, FRESH) == busy
    script(machine.complete)
    assert script(machine.end, WORN_OUT, True, KIP_890).successor == FRESH
    late = script.refusal(machine.add_partitions, WORN_OUT, [PARTITION], KIP_890)
    assert late == ErrorCode.INVALID_PRODUCER_ID_MAPPING


def test_a_producer_that_times_out_in_its_last_epoch_may_carry_on():
    script = ongoing(WORN_OUT, version=0)
    script(machine.fence)
    script(machine.complete)
    assert script(machine.initialise, 1000, WORN_OUT).producer == FRESH


def test_a_producer_that_was_replaced_cannot_abort_its_successors_transaction():
    script = Script(ProducerIdAndEpoch(7, 0))
    successor = script(machine.initialise, 1000, None).producer
    script(machine.add_partitions, successor, [PARTITION], KIP_890)
    assert (
        script.refusal(machine.initialise, 1000, ProducerIdAndEpoch(7, 0))
        == ErrorCode.PRODUCER_FENCED
    )
    assert script.state.status is Status.ONGOING


@pytest.mark.parametrize("seed", range(20))
def test_no_events_lower_an_epoch_reverse_a_decision_or_lose_a_partition(seed):
    rng = random.Random(seed)
    script = Script(ProducerIdAndEpoch(7, LAST_EPOCH - 5))
    known = [script.state.producer]
    for _ in range(300):
        before = script.state
        who, version = rng.choice(known[-3:]), rng.choice([0, KIP_890])
        events = [
            (machine.initialise, 1000, rng.choice([None, who])),
            (machine.add_partitions, who, [("orders", rng.randrange(4))], version),
            (machine.end, who, rng.random() < 0.5, version),
            (machine.complete,) if before.is_ending else (replaced,),
            *([(machine.fence,)] if before.status is Status.ONGOING else []),
        ]
        event = rng.choice(events)
        try:
            after = script(*event)
        except KafkaError:
            continue
        assert after.producer >= before.producer
        assert after.successor.epoch <= LAST_EPOCH
        if event[0] is not machine.complete:
            assert set(after.partitions) >= set(before.partitions)
            assert after is before or not before.is_ending
        assert after.is_open or not after.partitions
        if after.successor not in known:
            known.append(after.successor)
    assert known[-1].id != 7
