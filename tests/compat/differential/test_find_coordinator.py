import pytest

from tests.compat.differential.answers import error_codes
from tests.compat.differential.harness import scenario
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.find_coordinator_request import FindCoordinatorRequest


def find(*keys, key_type=0):
    return FindCoordinatorRequest(key=keys[0], coordinator_keys=list(keys), key_type=key_type)


def is_found(response):
    return not error_codes(response)


@scenario(FindCoordinatorRequest)
def test_any_group_has_a_coordinator(peer):
    peer.check(find("orders", "", "orders", "größe"), until=is_found)
    peer.check(find(""))


@scenario(FindCoordinatorRequest, since=1)
def test_a_transactional_id_has_a_coordinator(peer):
    peer.check(find("payments", "refunds", key_type=1), until=is_found)


@scenario(FindCoordinatorRequest, since=1)
@pytest.mark.parametrize("key_type", [2, 9])
def test_other_kinds_of_key_are_refused(peer, key_type):
    peer.check(find("orders", key_type=key_type), ErrorCode.INVALID_REQUEST)


@scenario(FindCoordinatorRequest, since=4)
def test_no_keys_get_no_coordinators(peer):
    peer.check(FindCoordinatorRequest())
