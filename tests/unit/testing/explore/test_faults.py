"""The names of moments and faults, and the order in which faults are tried."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinybroker import ArgumentError
from tinybroker.local.requests.script import Sighting
from tinybroker.testing.explore import faults
from tinybroker.testing.explore.faults import FaultKind, PlannedFault
from tinybroker.testing.explore.moments import Moment, client_label, subject_label


@pytest.mark.parametrize(
    ("client_id", "label"),
    [
        ("billing", "billing"),
        ("kafka-python-producer-17", "kafka-python-producer"),
        ("aiokafka-0.15.0", "aiokafka"),
        ("consumer-billing-3", "consumer-billing"),
        (
            "consumer-spark-kafka-source-abcdefab-abcd-4bcd-abcd-0123456789ab--1204-executor-2",
            "consumer-spark-kafka-source-executor",
        ),
        ("s3-sink@host (9f3c1a77)", "s3-sink_host"),
        ("", "_"),
    ],
)
def test_a_client_is_named_without_what_differs_between_runs(client_id, label):
    assert client_label(client_id) == label


@pytest.mark.parametrize(
    ("topic", "label"),
    [("orders.v2", "orders.v2"), ("step-1", "step-1"), ("orders_1767225600", "orders")],
)
def test_a_topic_keeps_its_short_numbers(topic, label):
    assert subject_label(topic) == label


@given(st.text(), st.text(), st.sampled_from(faults.CATALOGUE), st.integers(1, 10**6))
def test_any_name_is_one_plain_word_that_parses_back(client_id, subject, row, number):
    moment = Moment(client_label(client_id), row[0], subject_label(subject), number)
    plan = (PlannedFault(row[1], moment),) * 2
    name = faults.name_of(plan)
    assert shlex.quote(name) == name
    assert faults.parse(name) == plan


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "is not the name of a fault"),
        ("lost-response:a:Produce:orders:0", "is not the name of a fault"),
        ("lost-response:a:Metadata:1", "no fault is dealt to 'Metadata'. Valid: AddOffsetsToTxn"),
        ("rebalance:a:Produce:orders:1", "no fault 'rebalance' for Produce. Valid: lost-response"),
        (7, "a fault's name is text"),
    ],
)
def test_a_wrong_name_says_what_is_wrong(name, message):
    with pytest.raises(ArgumentError, match=message):
        faults.parse(name)


def planned(api, count, *, deaths=True, at_least_once=False, **fields):
    request = Sighting(api, 1, "a", ["t"], **fields)
    moments = [(Moment("a", api, "t", number), request) for number in range(1, count + 1)]
    return faults.candidates(moments, deaths=deaths, at_least_once=at_least_once)


def kinds(api, **options):
    return {str(each.kind) for each in planned(api, 1, **options)}


def test_every_kind_comes_before_any_is_repeated_and_the_last_request_before_the_middle():
    found = planned("Produce", 4)
    assert len({each.kind for each in found[:6]}) == 6
    assert [each.moment.number for each in found] == [1] * 6 + [4] * 6 + [2] * 6 + [3] * 6


def test_at_least_once_leaves_out_only_what_repeats_records():
    left_out = kinds("Produce") - kinds("Produce", at_least_once=True)
    assert left_out == {"lost-response", "leader-dies-after"}
    assert kinds("Produce", at_least_once=True, idempotent=True) == kinds("Produce")
    assert kinds("OffsetCommit", member_id="m", at_least_once=True) == kinds("OffsetCommit")


def test_a_fault_is_planned_only_where_it_can_happen():
    assert kinds("Produce", acks=0) == {"dropped-connection", "leader-dies-before"}
    assert kinds("OffsetCommit", member_id="m") - kinds("OffsetCommit") == {"rebalance", "rejoin"}
    assert kinds("EndTxn", commits=True) - kinds("EndTxn") == {FaultKind.ABORTED_TRANSACTION}
    assert not kinds("Produce", deaths=False) & set(faults.DEATHS)
    assert len(planned("ListOffsets", 50)) == 1
