"""The check of a chaos run can fail."""

import pytest

from tests.chaos.history import History


def history(held=(0, 1, 2), read=None, acknowledged=None):
    """One partition, to which the producer "p" sent the numbers 0 to 2."""
    log = [(offset, f"p {number}") for offset, number in enumerate(held)]
    seen = [(0, *log[offset]) for offset in (range(len(log)) if read is None else read)]
    offsets = {"p 0": 0, "p 1": -1, "p 2": 2} if acknowledged is None else acknowledged
    return History([log], {"p": 3}, offsets, [seen], [])


def test_a_sound_history_has_no_fault():
    assert history().faults() == []


@pytest.mark.parametrize("numbers", [(0, 2), (0, 1), (0, 1, 1, 2), (0, 1, 2, 2), (1, 0, 2)])
def test_a_record_that_is_lost_duplicated_or_reordered_is_a_fault(numbers):
    assert history(held=numbers).faults()[0].startswith("partition 0 holds")
    assert history(read=numbers).faults()[0].startswith("from partition 0 the group read")


def test_a_record_that_moved_or_was_never_acknowledged_is_a_fault():
    assert history(acknowledged={"p 0": 1, "p 1": 1}).faults() == [
        "'p 0' got 1, but is at 0",
        "'p 2' got no offset, but is at 2",
    ]
