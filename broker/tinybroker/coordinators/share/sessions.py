"""Share sessions: which partitions each member reads on this node, and over which connection."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import INT_MAX
from tinybroker.coordinators.groups.group import TopicIdPartition
from tinybroker_protocol.errors import ErrorCode, KafkaError

INITIAL_EPOCH, FINAL_EPOCH = 0, -1
MAX_SESSION_PARTITIONS = 200_000  # in all sessions together


class SessionConnection(Protocol):
    closed: bool

    def on_close(self, callback: Callable[[], object]) -> None: ...


class ShareSession:
    """One member's. `epoch` is that of its next request."""

    def __init__(self, group_id: str, member_id: str, connection: SessionConnection) -> None:
        self.group_id = group_id
        self.member_id = member_id
        self.connection = connection
        self.epoch = 1
        self.fetches = 0
        self.is_open = True
        self.partitions: dict[TopicIdPartition, None] = {}


class ShareSessionCache:
    """A session ends with its final request or its connection, and `on_ended` is told."""

    def __init__(
        self, config: Callable[[], BrokerConfig], on_ended: Callable[[ShareSession], None]
    ) -> None:
        self._config = config
        self._on_ended = on_ended
        self._groups: dict[str, dict[str, ShareSession]] = {}  # by group id and member id
        self._connections: dict[SessionConnection, dict[ShareSession, None]] = {}
        self._count = self._partition_count = 0

    def has_group(self, group_id: str) -> bool:
        return group_id in self._groups

    def open(self, group_id: str, member_id: str, connection: SessionConnection) -> ShareSession:
        """It takes the place of the member's last, and the member keeps its locks."""
        if former := self._groups.get(group_id, {}).get(member_id):
            self._remove(former)
        if self._count >= (most := self._config().group_share_max_share_sessions):
            message = f"The node has reached group.share.max.share.sessions ({most})."
            raise KafkaError(ErrorCode.SHARE_SESSION_LIMIT_REACHED, message)
        session = ShareSession(group_id, member_id, connection)
        self._groups.setdefault(group_id, {})[member_id] = session
        self._count += 1
        if connection not in self._connections:
            connection.on_close(partial(self._disconnected, connection))
        self._connections.setdefault(connection, {})[session] = None
        return session

    def resume(self, group_id: str, member_id: str, epoch: int) -> ShareSession:
        session = self._groups.get(group_id, {}).get(member_id)
        if session is None and epoch != INITIAL_EPOCH:
            raise KafkaError(ErrorCode.SHARE_SESSION_NOT_FOUND)
        if session is None or epoch not in (session.epoch, FINAL_EPOCH):
            raise KafkaError(ErrorCode.INVALID_SHARE_SESSION_EPOCH)
        session.epoch = session.epoch % INT_MAX + 1
        return session

    def update(
        self,
        session: ShareSession,
        wanted: Iterable[TopicIdPartition],
        forgotten: Iterable[TopicIdPartition],
    ) -> list[TopicIdPartition]:
        """Returns the partitions that are new to the session."""
        partitions, before = session.partitions, len(session.partitions)
        added = dict.fromkeys(each for each in wanted if each not in partitions)
        if self._partition_count + len(added) > MAX_SESSION_PARTITIONS:
            self.end(session)
            message = f"The node's share sessions may hold {MAX_SESSION_PARTITIONS} partitions."
            raise KafkaError(ErrorCode.SHARE_SESSION_LIMIT_REACHED, message)
        partitions |= added
        for each in forgotten:
            partitions.pop(each, None)
        self._partition_count += len(partitions) - before
        return [each for each in added if each in partitions]

    def end(self, session: ShareSession) -> None:
        if session.is_open:
            self._remove(session)
            self._on_ended(session)

    def _remove(self, session: ShareSession) -> None:
        session.is_open = False
        self._count -= 1
        self._partition_count -= len(session.partitions)
        del self._connections[session.connection][session]
        del self._groups[session.group_id][session.member_id]
        if not self._groups[session.group_id]:
            del self._groups[session.group_id]

    def _disconnected(self, connection: SessionConnection) -> None:
        for session in list(self._connections[connection]):
            self.end(session)
        del self._connections[connection]
