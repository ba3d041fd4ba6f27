import pytest

from tests.support.rigs.log import state
from tinybroker.log.replication.isr import UNKNOWN, Isr

LAG_MS = 100


def fetched(isr, node, offset, *, end_offset=10, now_ms=0):
    isr.followers[node].broker_epoch = 1
    isr.fetched(isr.followers[node], offset, end_offset, now_ms)


def propose(isr, *, now_ms=0, high_watermark=5, end_offset=10, live_epoch=1):
    isr.propose(
        start_offset=0,
        high_watermark=high_watermark,
        end_offset=end_offset,
        lag_cutoff_ms=now_ms - LAG_MS,
        live_epoch=lambda _: live_epoch,
        may_shrink=True,
    )
    return isr.proposal


def test_a_pending_addition_holds_the_high_watermark_at_once():
    isr = Isr(1, state(isr=(1, 2)), 0, 0)
    fetched(isr, 2, 10)
    fetched(isr, 3, 6)
    assert isr.replicated_offset(10) == 10
    assert propose(isr) == (1, 2, 3)
    assert isr.replicated_offset(10) == 6


def test_a_pending_removal_holds_the_high_watermark_until_it_is_committed():
    isr = Isr(1, state(), 0, 0)
    fetched(isr, 2, 10)
    fetched(isr, 3, 6)
    assert propose(isr, now_ms=LAG_MS + 1) == (1, 2)
    assert isr.replicated_offset(10) == 6
    isr.update(state(isr=(1, 2), partition_epoch=1), LAG_MS + 1)
    assert isr.replicated_offset(10) == 10


def test_the_high_watermark_stands_while_the_committed_isr_is_below_the_minimum():
    isr = Isr(1, state(isr=(1,)), 0, 0)
    fetched(isr, 2, 10)
    assert propose(isr) == (1, 2)
    assert isr.replicated_offset(10) == UNKNOWN


@pytest.mark.parametrize(
    ("offset", "epoch_start", "live_epoch"),
    [(None, 0, 1), (4, 0, 1), (6, 7, 1), (10, 0, None), (10, 0, 2)],
    ids=["silent", "below the high watermark", "below the epoch's start", "fenced", "restarted"],
)
def test_a_follower_does_not_join_while_it_is(offset, epoch_start, live_epoch):
    isr = Isr(1, state(isr=(1,), min_isr=1), epoch_start, 0)
    if offset is not None:
        fetched(isr, 2, offset)
    assert propose(isr, live_epoch=live_epoch) is None


def test_a_follower_of_an_idle_log_has_the_whole_time_to_fetch_a_new_record():
    isr = Isr(1, state(isr=(1, 2)), 0, 0)
    fetched(isr, 2, 10)
    assert propose(isr, now_ms=5000) is None
    isr.appended(10, 5000)
    assert propose(isr, now_ms=5000 + LAG_MS, end_offset=11) is None
    assert propose(isr, now_ms=5001 + LAG_MS, end_offset=11) == (1,)


def test_a_follower_that_stays_one_fetch_behind_steady_writes_is_in_sync():
    isr = Isr(1, state(isr=(1, 2)), 0, 0)
    for step in range(1, 100):
        fetched(isr, 2, step, end_offset=step + 1, now_ms=10 * step)
        assert propose(isr, now_ms=10 * step, end_offset=step + 1) is None


def test_an_evicted_follower_does_not_return_just_because_the_high_watermark_stands():
    isr = Isr(1, state(isr=(1, 2)), 0, 0)
    fetched(isr, 2, 5)
    assert propose(isr, now_ms=LAG_MS + 1) == (1,)
    isr.update(state(isr=(1,), partition_epoch=1), LAG_MS + 1)
    assert propose(isr, now_ms=LAG_MS + 2) is None
