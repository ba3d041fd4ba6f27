"""The transactions that are open on a topic, and whose they are."""

from collections.abc import Iterable
from typing import NamedTuple

from tinybroker.client import topics
from tinybroker.client.session import ClientSession
from tinybroker.errors import BrokerError, check


class BlockingTransaction(NamedTuple):
    """An open transaction, which holds read_committed consumers of a partition at `offset`.

    Its ids are None where the cluster does not tell them, as to a user without permission.
    """

    partition: int
    offset: int
    producer_id: int | None = None
    transactional_id: str | None = None

    @property
    def owner(self) -> str:
        if self.transactional_id is not None:
            return f"transactional.id {self.transactional_id!r}"
        return "an unknown producer" if self.producer_id is None else f"producer {self.producer_id}"


def open_transactions(
    session: ClientSession, topic: str, partitions: Iterable[int] | None = None
) -> list[BlockingTransaction]:
    """The oldest open transaction of each partition that has any."""
    # In this order, a write between the two requests is not taken for an open transaction.
    ends = topics.offsets(session, topic, committed=False, partitions=partitions)
    stable = topics.offsets(session, topic, partitions=ends)
    held = {
        partition: stable[partition] for partition in ends if stable[partition] < ends[partition]
    }
    if not held:
        return []
    try:
        producers = _oldest_producers(session, topic, held)
    except BrokerError:
        return [BlockingTransaction(*each) for each in held.items()]
    names = _transactional_ids(session, sorted(set(producers.values()))) if producers else {}
    return [
        BlockingTransaction(partition, held[partition], producer, names.get(producer))
        for partition, producer in sorted(producers.items())
    ]


def _oldest_producers(
    session: ClientSession, topic: str, partitions: Iterable[int]
) -> dict[int, int]:
    from tinybroker_protocol.messages.describe_producers_request import (
        DescribeProducersRequest,
        TopicRequest,
    )

    what = f"describe the producers of {topic!r}"

    def attempt() -> dict[int, int]:
        found = {}
        for leader, led in topics.by_leader(session, topic, partitions).items():
            asked = TopicRequest(name=topic, partition_indexes=led)
            (answer,) = session.call(DescribeProducersRequest(topics=[asked]), leader).topics
            for each in answer.partitions:
                check(each.error_code, what)
                starts = {p.current_txn_start_offset: p.producer_id for p in each.active_producers}
                if begun := [offset for offset in starts if offset >= 0]:
                    found[each.partition_index] = starts[min(begun)]
        return found

    return session.retry(what, attempt)


def _transactional_ids(session: ClientSession, producer_ids: list[int]) -> dict[int, str]:
    """Each broker knows those that it coordinates. One that cannot answer is passed over."""
    from tinybroker_protocol.messages import ListTransactionsRequest

    request = ListTransactionsRequest(producer_id_filters=producer_ids)
    found: dict[int, str] = {}
    for address in list(session.brokers.values()):
        try:
            states = session.call(request, address).transaction_states
        except (OSError, BrokerError):
            continue
        found |= {each.producer_id: each.transactional_id for each in states}
    return found
