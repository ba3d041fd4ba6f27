import pytest

from tinybroker.rpc.backoff import ExponentialBackoff


def pauses(backoff, count):
    return [backoff.next_ms() for _ in range(count)]


def test_pauses_double_up_to_the_longest():
    assert pauses(ExponentialBackoff(5, 30), 5) == [5, 10, 20, 30, 30]


def test_a_reset_starts_from_the_first_pause():
    backoff = ExponentialBackoff(5, 30)
    pauses(backoff, 4)
    backoff.reset()
    assert pauses(backoff, 2) == [5, 10]


def test_pauses_can_grow_from_an_immediate_retry():
    assert pauses(ExponentialBackoff(0, 100, plus_ms=2), 7) == [0, 2, 6, 14, 30, 62, 100]


def test_a_small_multiplier_is_not_rounded_away():
    assert pauses(ExponentialBackoff(4, 200, multiplier=1.1), 3) == pytest.approx([4, 4.4, 4.84])


def test_any_number_of_failures_ends_at_the_longest_pause():
    assert pauses(ExponentialBackoff(1, 1000, multiplier=2.5), 5000)[-1] == 1000
