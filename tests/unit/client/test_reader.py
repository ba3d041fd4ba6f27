import pytest

from tests.support.batches import batch
from tinybroker.client.reader import visible_records
from tinybroker_protocol import records
from tinybroker_protocol.errors import KafkaError
from tinybroker_protocol.messages.fetch_response import AbortedTransaction, PartitionData


def written(offset, value, producer):
    return batch(value, base_offset=offset, producer=(producer, 0, 0), transactional=True)


def marker(offset, producer, committed):
    built = records.build_marker(
        producer_id=producer,
        producer_epoch=0,
        committed=committed,
        coordinator_epoch=0,
        timestamp=0,
    )
    return records.place_batch(built, offset, 0)


LOG = PartitionData(
    records=b"".join(
        [
            written(0, b"aborted", 7),
            written(1, b"interleaved", 8),
            marker(2, 7, False),
            written(3, b"retried", 7),
            marker(4, 7, True),
            marker(5, 8, True),
            written(6, b"aborted again", 7),
            marker(7, 7, False),
        ]
    ),
    aborted_transactions=[
        AbortedTransaction(producer_id=7, first_offset=6),
        AbortedTransaction(producer_id=7, first_offset=0),
    ],
)


def test_read_committed_skips_aborted_records_and_moves_past_trailing_markers():
    found, position = visible_records(LOG, 0, committed=True)
    assert ([each.value for each in found], position) == ([b"interleaved", b"retried"], 8)


def test_read_uncommitted_skips_only_markers():
    found, _ = visible_records(LOG, 0, committed=False)
    assert [each.offset for each in found] == [0, 1, 3, 6]


def test_a_batch_cut_short_is_left_for_the_next_fetch():
    answer = PartitionData(records=batch(b"a") + batch(b"b", base_offset=1)[:-1])
    found, position = visible_records(answer, 0, committed=True)
    assert (len(found), position) == (1, 1)


def test_a_damaged_batch_is_reported_and_not_returned():
    with pytest.raises(KafkaError, match="offset 0 fails its checksum"):
        visible_records(PartitionData(records=batch(b"abc").replace(b"abc", b"abd")), 0, True)
