"""docs/apis.md says what is true."""

import pytest

from tests.support.toolchains import require
from tests.support.wire import Connection
from tinybroker.server.apis.table import APIS, BY_KEY
from tinybroker_protocol.messages.api_versions_request import ApiVersionsRequest
from tools import api_table


@pytest.fixture(autouse=True)
def _kafka_can_be_fetched():
    require("java")


def test_the_page_is_current():
    assert api_table.PAGE.read_text() == api_table.render(), "run: python -m tools.api_table"


def test_the_page_has_every_api_that_a_running_kafka_offers(apache_kafka_address):
    with Connection(apache_kafka_address) as connection:
        offered = connection.call(ApiVersionsRequest(), 0).api_keys
    listed = {(api.key, api.versions[-1]) for api in api_table.kafka_apis()}
    assert {(api.api_key, api.max_version) for api in offered} <= listed


def test_no_two_apis_share_a_key():
    assert len(BY_KEY) == len(APIS)
