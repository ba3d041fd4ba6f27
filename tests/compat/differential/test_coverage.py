"""The differential suite leaves out nothing that a node advertises, and can itself fail."""

import importlib
from pathlib import Path

import pytest

from tests.compat.differential.answers import Reducer, disagreements
from tests.compat.differential.differences import Difference, declared_differences
from tests.support.batches import batch
from tests.support.wire import Connection
from tinybroker_protocol.api_keys import ApiKey
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest
from tinybroker_protocol.messages.fetch_response import PartitionData

HERE = Path(__file__).parent


def test_every_advertised_version_has_a_scenario(tinybroker_address):
    with Connection(tinybroker_address) as connection:
        apis = connection.call(ApiVersionsRequest(), 0).api_keys
    missing = {(a.api_key, n) for a in apis for n in range(a.min_version, a.max_version + 1)}
    assert missing
    for path in HERE.glob("test_*.py"):
        module = importlib.import_module(f"tests.compat.differential.{path.stem}")
        for name, test in vars(module).items():
            if name.startswith("test_"):
                missing -= getattr(test, "covers", set())
    assert not missing, ", ".join(f"{ApiKey(key).name} {n}" for key, n in sorted(missing))


def test_every_declared_difference_is_shown_by_a_scenario():
    sources = "".join(path.read_text() for path in HERE.glob("*.py"))
    assert [name for name in declared_differences() if f'"{name}"' not in sources] == []


def test_an_undeclared_difference_is_refused():
    with pytest.raises(AssertionError, match="declares no difference"):
        Difference("not-in-the-manual")


@pytest.mark.parametrize(
    "change",
    [
        {"error_code": 1},
        {"high_watermark": 3},
        {"aborted_transactions": None},
        {"records": None},
        {"records": batch(b"b", b"a")},
        {"records": batch(b"a", b"b", codec="gzip")},
        {"records": batch(b"a", b"b", leader_epoch=1)},
    ],
)
def test_one_changed_field_is_a_disagreement(change):
    def answer(**fields):
        return Reducer("token").reduce(PartitionData(**{"records": batch(b"a", b"b"), **fields}))

    assert not disagreements(answer(), answer())
    assert disagreements(answer(), answer(**change))


@pytest.mark.parametrize(
    ("code", "kafka", "ours", "agree"),
    [
        (0, None, "", False),
        (0, "", None, False),
        (1, "a cause", None, False),
        (1, "a cause", "another wording", True),
        (1, None, "a cause", True),
    ],
)
def test_a_message_is_null_where_kafkas_is_unless_it_explains_an_error(code, kafka, ours, agree):
    def answer(message):
        return Reducer("token").reduce({"error_code": code, "error_message": message})

    assert (not disagreements(answer(kafka), answer(ours))) == agree


def test_ids_may_differ_but_must_be_used_alike():
    def answers(*ids):
        return Reducer("token").reduce(tuple({"producer_id": each} for each in ids))

    assert answers(7, 8, 7) == answers(0, 5, 0)
    assert answers(7, 8, 7) != answers(0, 5, 5)
    assert answers(7) != answers(-1)
