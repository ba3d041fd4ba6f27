"""A transactional id's state machine.

Each event takes the state, or None for an unknown id, and returns the next: the same object if
nothing is to be written. A refusal is a `KafkaError`.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple

from tinybroker.coordinators.transactions.state import (
    KIP_890,
    LAST_EPOCH,
    NO_ID,
    Partition,
    ProducerIdAndEpoch,
    Status,
    Transaction,
)
from tinybroker_protocol.errors import ErrorCode, KafkaError


class TransactionContext(NamedTuple):
    """What the state machine is told of the world, with each event."""

    now_ms: int  # of the wall clock
    new_producer_id: Callable[[], int]


class _Ending(Enum):
    """What an EndTxn request comes to."""

    DECIDE = auto()
    REPEAT = auto()  # it has ended so already: give the same answer
    WAIT = auto()
    INVALID = auto()
    FENCED = auto()


_DECIDE, _REPEAT, _WAIT, _INVALID, _FENCED = _Ending

# What EndTxn does in each status: (for a commit, for an abort).
_OLD_PROTOCOL = {
    Status.EMPTY: (_INVALID, _INVALID),
    Status.ONGOING: (_DECIDE, _DECIDE),
    Status.PREPARE_COMMIT: (_WAIT, _INVALID),
    Status.PREPARE_ABORT: (_INVALID, _WAIT),
    Status.COMPLETE_COMMIT: (_REPEAT, _INVALID),
    Status.COMPLETE_ABORT: (_INVALID, _REPEAT),
    Status.DEAD: (_REPEAT, _REPEAT),
}
# Under KIP-890 a producer cannot know whether a failed write began a transaction, so it may
# always abort. A retry is told from a new request by its epoch, which is the one before.
_CURRENT_EPOCH = {
    Status.EMPTY: (_INVALID, _DECIDE),
    Status.ONGOING: (_DECIDE, _DECIDE),
    Status.PREPARE_COMMIT: (_WAIT, _WAIT),
    Status.PREPARE_ABORT: (_WAIT, _WAIT),
    Status.COMPLETE_COMMIT: (_INVALID, _DECIDE),
    Status.COMPLETE_ABORT: (_INVALID, _DECIDE),
    Status.DEAD: (_DECIDE, _DECIDE),
}
_EPOCH_BEFORE = {
    **_OLD_PROTOCOL,
    Status.EMPTY: (_FENCED, _FENCED),
    Status.ONGOING: (_FENCED, _FENCED),
}
_REFUSALS = {
    _WAIT: ErrorCode.CONCURRENT_TRANSACTIONS,
    _INVALID: ErrorCode.INVALID_TXN_STATE,
    _FENCED: ErrorCode.PRODUCER_FENCED,
}
_COMPLETIONS = {
    Status.PREPARE_COMMIT: Status.COMPLETE_COMMIT,
    Status.PREPARE_ABORT: Status.COMPLETE_ABORT,
}


def initialise(
    context: TransactionContext,
    state: Transaction | None,
    timeout_ms: int,
    claimed: ProducerIdAndEpoch | None,
) -> Transaction:
    """Give the id to a new producer, or a new epoch to the one that `claimed` names.

    An open transaction is aborted instead, and the event must be repeated once it has ended.
    """
    if state is None:
        producer = ProducerIdAndEpoch(context.new_producer_id(), 0)
        return Transaction(producer, Status.EMPTY, timeout_ms, context.now_ms)
    if claimed is not None and claimed not in (state.successor, state.predecessor):
        raise KafkaError(ErrorCode.PRODUCER_FENCED)
    if state.is_ending:
        raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
    if state.status is Status.ONGOING:
        return fence(context, state)
    if claimed is not None and claimed == state.predecessor:
        producer = state.producer
    elif state.producer.epoch < LAST_EPOCH:
        producer = ProducerIdAndEpoch(state.producer.id, state.producer.epoch + 1)
    else:
        producer = ProducerIdAndEpoch(context.new_producer_id(), 0)
    previous_id = NO_ID if claimed is None else claimed.id
    return Transaction(producer, Status.EMPTY, timeout_ms, context.now_ms, previous_id=previous_id)


def add_partitions(
    context: TransactionContext,
    state: Transaction | None,
    producer: ProducerIdAndEpoch,
    partitions: Iterable[Partition],
    version: int,
) -> Transaction:
    state = writable(state, producer)
    joined = tuple(dict.fromkeys((*state.partitions, *partitions)))
    ongoing = state.status is Status.ONGOING
    if ongoing and joined == state.partitions:
        return state
    return state._replace(
        status=Status.ONGOING,
        partitions=joined,
        started_ms=state.started_ms if ongoing else context.now_ms,
        updated_ms=context.now_ms,
        version=version,
        previous_id=NO_ID,
    )


def writable(state: Transaction | None, producer: ProducerIdAndEpoch) -> Transaction:
    """The state, if `producer` may write to its partitions now."""
    if state is not None and state.is_ending and producer == state.successor:
        raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
    if state is None or producer.id != state.producer.id:
        raise KafkaError(ErrorCode.INVALID_PRODUCER_ID_MAPPING)
    if producer != state.successor:
        raise KafkaError(ErrorCode.PRODUCER_FENCED)
    return state


def end(
    context: TransactionContext,
    state: Transaction | None,
    producer: ProducerIdAndEpoch,
    commit: bool,
    version: int,
) -> Transaction:
    if state is None:
        raise KafkaError(ErrorCode.INVALID_PRODUCER_ID_MAPPING)
    ending = _endings(state, producer, version)[state.status][0 if commit else 1]
    if ending is _DECIDE:
        return _decide(context, state, commit, version)
    if ending is _REPEAT:
        return state
    raise KafkaError(_REFUSALS[ending])


def fence(context: TransactionContext, state: Transaction) -> Transaction:
    """Abort an ongoing transaction in a new epoch, so that its producer can write no more."""
    return _decide(context, state, commit=False, version=KIP_890)


def overtake(context: TransactionContext, state: Transaction, epoch: int) -> Transaction:
    """A partition has seen an `epoch` that the coordinator has lost: go on from beyond it."""
    producer = ProducerIdAndEpoch(state.producer.id, min(epoch + 1, LAST_EPOCH))
    return Transaction(producer, Status.EMPTY, state.timeout_ms, context.now_ms)


def complete(context: TransactionContext, state: Transaction) -> Transaction:
    """Every partition has its marker."""
    return state._replace(
        producer=state.successor,
        status=_COMPLETIONS[state.status],
        partitions=(),
        updated_ms=context.now_ms,
        next_id=NO_ID,
    )


def _endings(
    state: Transaction, producer: ProducerIdAndEpoch, version: int
) -> dict[Status, tuple[_Ending, _Ending]]:
    if producer == state.producer:
        return _CURRENT_EPOCH if version >= KIP_890 else _OLD_PROTOCOL
    if version >= KIP_890:
        if producer == state.predecessor:
            return _EPOCH_BEFORE
        if state.is_ending and producer == state.successor:
            raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
    if producer.id != state.producer.id:
        raise KafkaError(ErrorCode.INVALID_PRODUCER_ID_MAPPING)
    raise KafkaError(ErrorCode.PRODUCER_FENCED)


def _decide(
    context: TransactionContext, state: Transaction, commit: bool, version: int
) -> Transaction:
    decided = state._replace(
        status=Status.PREPARE_COMMIT if commit else Status.PREPARE_ABORT,
        started_ms=state.started_ms if state.status is Status.ONGOING else context.now_ms,
        updated_ms=context.now_ms,
        version=version,
    )
    if version < KIP_890:
        return decided
    producer_id, epoch = state.producer
    return decided._replace(
        producer=ProducerIdAndEpoch(producer_id, epoch + 1),
        previous_id=producer_id,
        next_id=context.new_producer_id() if epoch >= LAST_EPOCH else NO_ID,
    )
