"""Confluent's Schema Registry REST API, apart from HTTP itself.

The node that is asked passes a call to the coordinator (`forwarding`), which finds it in `routes`
and runs it (`service`). Nothing here is loaded before the first call.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from tinybroker.controller.raft.driver import Quorum
from tinybroker.coordinators.runtime.runtime import CoordinatorHost
from tinybroker.coordinators.schemas.coordinator import SchemaCoordinator
from tinybroker.server.apis.topic_creator import AutoTopicCreationManager

if TYPE_CHECKING:
    from tinybroker.server.apis.schemas.forwarding import RegistryForwarder
    from tinybroker.server.apis.schemas.service import RegistryService
    from tinybroker.server.security.security import Security


class SchemaParts:
    """The two ends of a call on this node, each built on first use."""

    def __init__(
        self,
        host: CoordinatorHost,
        quorum: Quorum,
        topic_creator: AutoTopicCreationManager,
        coordinator: SchemaCoordinator,
        security: "Security | None",
    ) -> None:
        self._host = host
        self._quorum = quorum
        self._topic_creator = topic_creator
        self._coordinator = coordinator
        self._security = security

    @cached_property
    def service(self) -> "RegistryService":
        from tinybroker.server.apis.schemas.service import RegistryService

        return RegistryService(self._host.tasks, self._coordinator, self._security)

    @cached_property
    def forwarder(self) -> "RegistryForwarder":
        from tinybroker.server.apis.schemas.forwarding import RegistryForwarder

        return RegistryForwarder(self._host, self._quorum, self._topic_creator, self.service)
