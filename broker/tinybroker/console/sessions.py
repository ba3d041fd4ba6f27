"""The console's connections to the nodes. It logs in as a node, and acts as its user."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tinybroker.client.connection import BlockingConnection, ResponseT
from tinybroker.client.session import ClientSession
from tinybroker.config.address import Address
from tinybroker.errors import check
from tinybroker.rpc.channel import CONSOLE_CLIENT_ID
from tinybroker.server.security.access import Access
from tinybroker_protocol import framing
from tinybroker_protocol.codec import Request
from tinybroker_protocol.messages import (
    MetadataResponse,
    OnBehalfRequest,
    SchemaCallRequest,
)

if TYPE_CHECKING:
    from tinybroker.rpc.login import Login

TIMEOUT = 6.0  # for a call, with its retries
_MAX_IDLE_SESSIONS = 4


class NodeDirectory(NamedTuple):
    """Where the brokers take requests from nodes, the nearest first, and how to log in there."""

    addresses: Mapping[int, Address]
    login_for: "Callable[[Address], Login | None]"


class _DelegatingConnection(BlockingConnection):
    """Has each request served under the ACLs of `user`, if there is one."""

    user: Access | None = None

    def call(
        self, request: Request[ResponseT], timeout: float, max_version: int | None = None
    ) -> ResponseT:
        user = self.user
        if user is None or isinstance(request, SchemaCallRequest):  # which names its user itself
            return super().call(request, timeout, max_version)
        version = self._version(request, max_version)
        frame = self._encode(request, version)[framing.SIZE.size :]
        wrapped = OnBehalfRequest(principal=user.principal, host=user.host, frame=frame)
        answer = super().call(wrapped, timeout)
        check(answer.error_code, f"act as {user.principal}")
        return framing.decode_response(request.response_type(), answer.frame, version)


class ConsoleSession(ClientSession):
    """It dials the addresses in its `directory`, whatever clients are told.

    It does not wait for the nodes in `silent`.
    """

    def __init__(self, directory: NodeDirectory) -> None:
        super().__init__("localhost", timeout=TIMEOUT, client_id=CONSOLE_CLIENT_ID)
        self.directory = directory
        self.user: Access | None = None
        self.silent: Collection[int] = ()
        self._reached = True

    def metadata(self, *arguments: Any, **options: Any) -> MetadataResponse:
        response = super().metadata(*arguments, **options)
        known = self.directory.addresses
        self.brokers = {node: known.get(node, told) for node, told in self.brokers.items()}
        return response

    def coordinator(self, group: str) -> tuple[int, Address]:
        node, told = super().coordinator(group)
        return node, self.directory.addresses.get(node, told)

    def try_elsewhere(self) -> None:
        """Ask another node who leads: the last may be cut off, and know no better."""
        self.avoid(min(self._candidates(), key=self._preference))
        self.forget_metadata()

    def _candidates(self) -> list[Address]:
        addresses = self.directory.addresses
        if not addresses:
            raise ConnectionError("the cluster has no broker")
        heard = [address for node, address in addresses.items() if node not in self.silent]
        return heard or list(addresses.values())

    def _connection(self, address: Address) -> BlockingConnection:
        connection = self._connections.pop(address, None)
        if not isinstance(connection, _DelegatingConnection):
            login = self.directory.login_for(address)
            connection = _DelegatingConnection(address, self.client_id, self.request_timeout, login)
        connection.user = self.user
        return connection


class SessionPool:
    """Keeps a few sessions between calls, since a login is dear. Threads may share it."""

    def __init__(self) -> None:
        self._idle: list[ConsoleSession] = []
        self._closed = False
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def lend(
        self, directory: NodeDirectory, access: Access, silent: Collection[int]
    ) -> Iterator[ConsoleSession]:
        with self._lock:
            session = self._idle.pop() if self._idle else ConsoleSession(directory)
        session.directory, session.silent = directory, silent
        session.user = access if access.principal and not access.trusted else None
        session.forget_metadata()  # it may hold what only its last user could see
        try:
            yield session
        finally:
            with self._lock:
                if self._closed or len(self._idle) == _MAX_IDLE_SESSIONS:
                    session.close()
                else:
                    self._idle.append(session)

    def close(self) -> None:
        """A session that is lent is closed when it comes back."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
