"""Guards for groups and offsets."""

from itertools import repeat
from typing import Any

from tinybroker.config.acl_terms import AclOperation, ResourceType
from tinybroker.server.apis.guards.check import Check
from tinybroker.server.apis.guards.common import narrow
from tinybroker.server.apis.needs import Need
from tinybroker.server.apis.refusal import with_codes
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages import OffsetDeleteRequest, OffsetDeleteResponse

_TOPIC, _GROUP = ResourceType.TOPIC, ResourceType.GROUP
_KEY_TYPES = {0: _GROUP, 1: ResourceType.TRANSACTIONAL_ID}
_FIRST_BATCHED_FIND = 4
_FIRST_BATCHED_FETCH = 8


def find_coordinator(check: Check, need: Need) -> None:
    resource = _KEY_TYPES.get(check.request.key_type)
    if resource is None:
        return  # the handler refuses it
    if check.context.version < _FIRST_BATCHED_FIND:
        check.require(need.operation, resource, check.request.key)
    else:
        check.split(
            "coordinator_keys", "coordinators", lambda k: check.denial(need.operation, resource, k)
        )


def awaiting_members(check: Check, need: Need) -> None:
    """The answer waits for the other members and tells of them, so the right must still hold."""

    def require(_: object = None) -> None:
        check.require(need.operation, _GROUP, check.request.group_id)

    require()
    check.afterwards.append(require)


def subscription(check: Check, need: Need) -> None:
    for name in check.request.subscribed_topic_names or ():
        check.require(need.operation, _TOPIC, name)


def fetch_offsets(check: Check, need: Need) -> None:
    request = check.request
    batched = check.context.version >= _FIRST_BATCHED_FETCH
    if not batched:
        check.require(need.operation, _GROUP, request.group_id)

    def hide(response: Any) -> None:
        # The handler answers in the order of the request, and refused groups come after.
        pairs = zip(request.groups, response.groups, strict=False)
        for asked, answer in pairs if batched else [(request, response)]:
            if asked.topics is None:
                answer.topics = check.visible(_TOPIC, answer.topics)
                continue
            for topic in answer.topics:
                error = check.judge(AclOperation.DESCRIBE, _TOPIC, topic)
                if error is not None:
                    topic.partitions = [
                        type(p)(
                            partition_index=p.partition_index,
                            committed_offset=-1,
                            error_code=error.code,
                        )
                        for p in topic.partitions
                    ]

    check.afterwards.append(hide)
    check.split("groups", "groups", lambda group: check.judge(need.operation, _GROUP, group))


def delete_offsets(check: Check, need: Need) -> None:
    asked, denied = check.request.topics, OffsetDeleteRequest()
    denied.topics = [topic for topic in asked if check.denial(need.operation, _TOPIC, topic.name)]
    names = {topic.name for topic in denied.topics}
    check.request.topics = [topic for topic in asked if topic.name not in names]

    def add(response: OffsetDeleteResponse) -> None:
        if not response.error_code:
            response.topics += with_codes(
                denied, repeat(ErrorCode.TOPIC_AUTHORIZATION_FAILED)
            ).topics

    check.afterwards.append(add)


def report_operations(check: Check, need: Need) -> None:
    def report(response: Any) -> None:
        for group in response.groups:
            narrow(check, group, "authorized_operations", _GROUP, group.group_id)

    check.afterwards.append(report)


def assignments(check: Check, need: Need) -> None:
    """A group is described only to a client that may know of all its assigned topics."""

    def shown(group: Any) -> Any:
        names = (
            topic.topic_name
            for member in group.members
            for assignment in (member.assignment, getattr(member, "target_assignment", None))
            if assignment is not None
            for topic in assignment.topic_partitions
        )
        if all(map(check.access.sees_topic, names)):
            return group
        return type(group)(
            group_id=group.group_id,
            error_code=ErrorCode.TOPIC_AUTHORIZATION_FAILED,
            error_message="The group has topics that this client may not describe.",
        )

    def hide(response: Any) -> None:
        response.groups = [shown(group) for group in response.groups]

    check.afterwards.append(hide)
