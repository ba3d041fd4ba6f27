"""Topics, settings, replicas, ACLs and passwords. Any node passes a change on to the controller."""

from typing import NamedTuple, TypeVar

from tinybroker.controller.link import ControllerLink
from tinybroker.controller.raft.driver import Quorum
from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports.clock import Clock
from tinybroker.rpc.channel import Dialer
from tinybroker.server.network.request_context import RequestContext
from tinybroker_protocol.codec import Message, Request

_R = TypeVar("_R", bound=Message)


class AdminParts(NamedTuple):
    clock: Clock
    metadata: MetadataCache
    controller: ControllerLink
    quorum: Quorum
    dialer: Dialer


async def forward(parts: AdminParts, context: RequestContext, request: Request[_R]) -> _R:
    """The handler of a request that the controller answers: see `controller/admin`."""
    default_ms = parts.metadata.broker_config().request_timeout_ms
    timeout_ms = getattr(request, "timeout_ms", default_ms)
    return await parts.controller.administer(request, timeout_ms, context.version)
