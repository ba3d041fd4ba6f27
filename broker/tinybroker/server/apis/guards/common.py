"""The guards that most APIs share."""

from functools import partial
from typing import Any

from tinybroker.config.acl_terms import CLUSTER_NAME, ResourceType
from tinybroker.server.apis.guards.check import Check
from tinybroker.server.apis.needs import Need


def whole(check: Check, need: Need) -> None:
    name = getattr(check.request, need.asked) if need.asked else CLUSTER_NAME
    if name is not None:
        check.require(need.operation, need.resource, name)


def each(check: Check, need: Need) -> None:
    check.split(need.asked, need.answered, partial(check.judge, need.operation, need.resource))


def listed(check: Check, need: Need) -> None:
    def hide(response: Any) -> None:
        items = getattr(response, need.answered)
        setattr(response, need.answered, check.visible(need.resource, items))

    check.afterwards.append(hide)


def narrow(check: Check, holder: Any, field: str, resource: ResourceType, name: str) -> None:
    """Handlers report every operation that a resource has, where the client asked for them."""
    if (operations := getattr(holder, field)) > 0:
        setattr(holder, field, check.access.narrow(operations, resource, name))
