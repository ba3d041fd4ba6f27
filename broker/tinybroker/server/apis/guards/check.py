"""One request on its way through its guards."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

from tinybroker.config.acl_terms import CLUSTER_NAME, AclOperation, ResourceType
from tinybroker.server.apis.guards import GuardParts
from tinybroker.server.network.request_context import RequestContext
from tinybroker.server.security.access import Access
from tinybroker_protocol.codec import ZERO_UUID, Message
from tinybroker_protocol.errors import ErrorCode, KafkaError

_CODES = {
    ResourceType.TOPIC: ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    ResourceType.GROUP: ErrorCode.GROUP_AUTHORIZATION_FAILED,
    ResourceType.CLUSTER: ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
    ResourceType.TRANSACTIONAL_ID: ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_NAME_FIELDS = ("name", "topic", "group_id", "transactional_id")


class Check:
    """The permission check of one request, which each of its guards is given.

    A guard refuses all of the request by raising `KafkaError`, or by setting `response`.
    It refuses a part by taking that out of the request, and adding to what is done `afterwards`.
    """

    def __init__(
        self,
        parts: GuardParts,
        context: RequestContext,
        request: Any,
        access: Access,
        refuse: Callable[[Any, int, KafkaError], Any],
    ) -> None:
        self.parts = parts
        self.context = context
        self.request = request
        self.access = access
        self.response: Message | None = None
        self.afterwards: list[Callable[[Any], object]] = []
        self._refuse = refuse

    def denial(
        self,
        operation: AclOperation,
        resource: ResourceType = ResourceType.CLUSTER,
        name: str = CLUSTER_NAME,
    ) -> KafkaError | None:
        if self.access.may(operation, resource, name):
            return None
        return self.denied(operation, resource, name)

    def denied(self, operation: AclOperation, resource: ResourceType, name: str) -> KafkaError:
        """The log names the resource. The client is not told, since it may have given an id."""
        text = self.parts.security.note_denial(self.access, operation, resource, name)
        return KafkaError(_CODES[resource], text)

    def require(
        self,
        operation: AclOperation,
        resource: ResourceType = ResourceType.CLUSTER,
        name: str = CLUSTER_NAME,
    ) -> None:
        if error := self.denial(operation, resource, name):
            raise error

    def judge(
        self, operation: AclOperation, resource: ResourceType, item: Any
    ) -> KafkaError | None:
        """An unknown id goes no further: by the time that it is served, it might be known."""
        name = self.name_of(item)
        if name is None:
            return KafkaError(ErrorCode.UNKNOWN_TOPIC_ID, "No topic has this id.")
        return self.denial(operation, resource, name)

    def name_of(self, item: Any) -> str | None:
        if isinstance(item, str):
            return item
        name = next(filter(None, (getattr(item, field, None) for field in _NAME_FIELDS)), "")
        if name or getattr(item, "topic_id", ZERO_UUID) == ZERO_UUID:
            return str(name)
        topic = self.parts.image().topics_by_id.get(item.topic_id)
        return None if topic is None else topic.name

    def visible(self, resource: ResourceType, items: Iterable[Any]) -> list[Any]:
        may = self.access.may
        return [i for i in items if may(AclOperation.DESCRIBE, resource, self.name_of(i) or "")]

    def refusal(self, error: KafkaError, **fields: object) -> Any:
        """The handler's refusal of a request that differs from this one in these fields."""
        part = copy.copy(self.request)
        for field, value in fields.items():
            setattr(part, field, value)
        return self._refuse(part, self.context.version, error)

    def split(self, asked: str, answered: str, judge: Callable[[Any], KafkaError | None]) -> None:
        """Serve the items of a list that `judge` passes, and refuse the others beside them."""
        passed, refusals = [], []
        for item in getattr(self.request, asked):
            if (error := judge(item)) is None:
                passed.append(item)
            else:
                refusals.append(self.refusal(error, **{asked: [item]}))
        if not refusals:
            return
        setattr(self.request, asked, passed)
        if refusals[0] is None:  # hanging up is the only way to tell a producer that wants no acks
            self.afterwards.append(lambda _: self.context.connection.close())
        else:
            refused = [part for refusal in refusals for part in getattr(refusal, answered)]
            self.afterwards.append(lambda response: getattr(response, answered).extend(refused))
