"""The bounded cache of fetch sessions (KIP-227)."""

from collections.abc import Callable
from typing import Protocol
from weakref import WeakKeyDictionary

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.topic_names import MAX_NAME_LENGTH
from tinybroker.log.fetch.fetch_session import FetchSession, FindReplica, uses_topic_ids
from tinybroker.log.replication.fetch_epochs import NEW_SESSION, NO_SESSION, next_epoch
from tinybroker.ports import Ports
from tinybroker_protocol.errors import ErrorCode, KafkaError
from tinybroker_protocol.messages import FetchRequest

MAX_CACHED_PARTITIONS = 200_000
_EVICTABLE_AFTER_MS = 120_000


def _has_overlong_name(request: FetchRequest) -> bool:
    """No topic has one, and the cache counts partitions, not bytes."""
    for topic in request.topics:  # noqa: SIM110  (every fetch comes here, and `any` is slower)
        if len(topic.topic) > MAX_NAME_LENGTH:
            return True
    return False


class SessionOwner(Protocol):
    """A client with limited rights. All connections of one client are equal."""

    def guard(self, find: FindReplica, as_follower: bool) -> FindReplica: ...


class FetchSessionCache:
    """Sessions by id. Each other node has one; consumers share the slots, or go without."""

    def __init__(
        self,
        ports: Ports,
        config: Callable[[], BrokerConfig],
        find_leader: FindReplica,
        find_any: FindReplica,
        is_node: Callable[[int], bool],
    ) -> None:
        self._ports = ports
        self._config = config
        self._find_leader = find_leader
        self._find_any = find_any
        self._is_node = is_node
        self._by_id: dict[int, FetchSession] = {}
        self._by_node: dict[int, FetchSession] = {}
        self._consumers: dict[FetchSession, int] = {}  # least recently used first, with their sizes
        self._cached_partitions = 0
        # Every session that has an owner, since a request may wait in one that is not cached.
        self._owned: WeakKeyDictionary[FetchSession, None] = WeakKeyDictionary()

    def open(
        self, request: FetchRequest, version: int, owner: SessionOwner | None = None
    ) -> FetchSession:
        """The session for this request, brought up to date with it."""
        if request.session_epoch not in (NO_SESSION, NEW_SESSION):
            return self._resume(request, version, owner)
        if (old := self._by_id.get(request.session_id)) is not None and old.owner == owner:
            self._drop(old)
        replica_id = max(request.replica_id, request.replica_state.replica_id)
        # A consumer without a rack is never sent to a follower, so it has come to one by mistake.
        find = self._find_any if request.rack_id and replica_id < 0 else self._find_leader
        if owner is not None:
            find = owner.guard(find, replica_id >= 0)
        session = FetchSession(find, replica_id, uses_topic_ids(version))
        if owner is not None:
            session.owner = owner
            self._owned[session] = None
        session.used_ms = self._ports.clock.monotonic_ms()
        session.update(request)
        if request.session_epoch == NEW_SESSION and not _has_overlong_name(request):
            self._keep(session)
        return session

    def is_silent(self, node: int) -> bool:
        """Whether a follower has not fetched for so long that it may be following another."""
        session, config = self._by_node.get(node), self._config()
        limit_ms = max(config.broker_session_timeout_ms, 2 * config.replica_fetch_wait_max_ms)
        return session is None or self._ports.clock.monotonic_ms() - session.used_ms >= limit_ms

    def permissions_changed(self) -> None:
        for session in list(self._owned):
            for cached in list(session.partitions.values()):
                cached.recheck()

    def metadata_changed(self) -> None:
        for session in list(self._by_node.values()):
            if self._is_node(session.replica_id):
                session.metadata_changed()
            else:
                self._drop(session)

    def _resume(
        self, request: FetchRequest, version: int, owner: SessionOwner | None
    ) -> FetchSession:
        session = self._by_id.get(request.session_id)
        if session is None or session.owner != owner:
            raise KafkaError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        if session.epoch != request.session_epoch:
            raise KafkaError(ErrorCode.INVALID_FETCH_SESSION_EPOCH)
        if session.by_topic_id != uses_topic_ids(version):
            raise KafkaError(ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR)
        session.epoch = next_epoch(session.epoch)
        session.used_ms = self._ports.clock.monotonic_ms()
        session.update(request)
        if session in self._consumers:
            self._cached_partitions -= self._consumers.pop(session)
            self._count(session)
            if not session.partitions or self._cached_partitions > MAX_CACHED_PARTITIONS:
                self._release(session)
        if session.id and _has_overlong_name(request):
            self._release(session)
        return session

    def _keep(self, session: FetchSession) -> None:
        if self._is_node(session.replica_id):
            if (old := self._by_node.get(session.replica_id)) is not None:
                self._drop(old)
            self._by_node[session.replica_id] = session
        elif session.replica_id >= 0:
            return  # it asks again; kept as a consumer, it would never hear of new metadata
        elif session.partitions and self._make_room(len(session.partitions)):
            self._count(session)
        else:
            return
        while session.id == 0 or session.id in self._by_id:
            session.id = self._ports.random.getrandbits(31)
        session.epoch = next_epoch(NEW_SESSION)
        self._by_id[session.id] = session

    def _count(self, session: FetchSession) -> None:
        self._consumers[session] = len(session.partitions)
        self._cached_partitions += len(session.partitions)

    def _make_room(self, partitions: int) -> bool:
        slots = self._config().max_incremental_fetch_session_cache_slots
        cutoff_ms = self._ports.clock.monotonic_ms() - _EVICTABLE_AFTER_MS
        while (
            len(self._consumers) >= slots
            or self._cached_partitions + partitions > MAX_CACHED_PARTITIONS
        ):
            oldest = next(iter(self._consumers), None)
            if oldest is None or oldest.used_ms > cutoff_ms:
                return False
            self._drop(oldest)
        return True

    def _release(self, session: FetchSession) -> None:
        """Take it out of the cache. It ends with the request that is using it."""
        del self._by_id[session.id]
        session.id = 0
        if session in self._consumers:
            self._cached_partitions -= self._consumers.pop(session)
        else:
            del self._by_node[session.replica_id]

    def _drop(self, session: FetchSession) -> None:
        self._release(session)
        session.close()
