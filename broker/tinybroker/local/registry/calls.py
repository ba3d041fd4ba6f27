"""What a test is told of a call to the schema registry, and the refusals that it asks for."""

import json

from tinybroker.coordinators.schemas.errors import RegistryCode, RegistryError
from tinybroker.local.control import ControlChannel
from tinybroker.local.history import ClusterHistory
from tinybroker.server.apis.schemas import subjects
from tinybroker.server.apis.schemas.call import refused
from tinybroker.server.apis.schemas.permissions import topic_of
from tinybroker.server.apis.schemas.routes import find_route
from tinybroker_protocol.messages import SchemaCallRequest, SchemaCallResponse

_MAX_REASON_LENGTH = 1000


class RegistryExchange:
    """One call. `topics` has the topic of the subject in its path, if that is a topic's."""

    def __init__(self, channel: ControlChannel, request: SchemaCallRequest) -> None:
        self._channel = channel
        try:
            route, given = find_route(request)
            self._subject, self._registers = given.subject, route.handle is subjects.register
        except RegistryError:
            self._subject, self._registers = "", False
        self.topics = [topic] if (topic := topic_of(self._subject)) else []

    def refusal(self, code: int) -> SchemaCallResponse:
        return refused(RegistryError(RegistryCode(code), "a test asked for this error"))

    def note(self, key: str | None, response: SchemaCallResponse) -> SchemaCallResponse:
        """`key` is None for a call that is not among the cluster's `requests`."""
        if response.status >= 400:
            error = json.loads(response.body)
            if key is not None:
                name = RegistryCode(error["error_code"]).name
                self._channel.tell(ClusterHistory.request_refused, key, [name])
            if self._registers:
                reason = error["message"][:_MAX_REASON_LENGTH]
                self._channel.tell(ClusterHistory.schema_refused, self._subject, reason)
        return response
