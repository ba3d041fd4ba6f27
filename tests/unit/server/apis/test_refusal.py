"""Where the error goes in the response to a request that fails as a whole."""

import pytest

from tinybroker.server.apis.admin import elect_leaders
from tinybroker.server.apis.dispatch import Route
from tinybroker.server.apis.groups import describe_groups
from tinybroker.server.apis.records import list_offsets
from tinybroker.server.apis.refusal import refusal
from tinybroker.server.apis.table import APIS
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import DescribeGroupsRequest
from tinybroker_protocol.messages.describe_acls_request import DescribeAclsRequest
from tinybroker_protocol.messages.elect_leaders_request import ElectLeadersRequest, TopicPartitions
from tinybroker_protocol.messages.list_offsets_request import (
    ListOffsetsPartition,
    ListOffsetsRequest,
    ListOffsetsTopic,
)

ERROR = KafkaError(ErrorCode.NOT_CONTROLLER, "why")


def test_a_response_that_repeats_no_list_has_the_error_at_its_top():
    response = refusal()(DescribeAclsRequest(), 3, ERROR)
    assert (response.error_code, response.error_message) == (ERROR.code, "why")


def test_an_item_repeats_what_names_it_and_nothing_else():
    asked = ListOffsetsTopic(
        name="t", partitions=[ListOffsetsPartition(partition_index=3, timestamp=77)]
    )
    (topic,) = list_offsets.refuse(ListOffsetsRequest(topics=[asked]), 11, ERROR).topics
    (partition,) = topic.partitions
    assert (topic.name, partition.partition_index, partition.timestamp) == ("t", 3, -1)
    assert partition.error_code == ERROR.code


def test_a_bare_index_gets_an_item_of_its_own():
    request = ElectLeadersRequest(topic_partitions=[TopicPartitions(topic="t", partitions=[4, 2])])
    response = elect_leaders.refuse(request, 2, ERROR)
    (topic,) = response.replica_election_results
    assert response.error_code == ERROR.code
    assert [(p.partition_id, p.error_code) for p in topic.partition_result] == [
        (4, ERROR.code),
        (2, ERROR.code),
    ]


def test_a_bare_id_gets_an_item_of_its_own():
    (group,) = describe_groups.refuse(DescribeGroupsRequest(groups=["g"]), 6, ERROR).groups
    assert (group.group_id, group.error_code, group.error_message) == ("g", ERROR.code, "why")


def one_of_everything(kind):
    filled = kind()
    for field in kind.FIELDS:
        if field.is_array and not isinstance(field.kind, str):
            setattr(filled, field.name, [one_of_everything(field.kind)])
        elif field.is_array and field.kind in ("int32", "string"):
            setattr(filled, field.name, [1 if field.kind == "int32" else "x"])
    return filled


def error_codes(structure):
    for field in structure.FIELDS:
        value = getattr(structure, field.name)
        if field.name.endswith("error_code"):
            yield value
        elif field.is_array and not isinstance(field.kind, str):
            for item in value or ():
                yield from error_codes(item)


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
def test_every_api_can_refuse(api):
    route = Route(api, None)
    request = one_of_everything(route.request_type)
    if api.name == "produce":
        request.acks = 1
    assert ERROR.code in error_codes(route.refuse(request, api.max_version, ERROR))
