"""Which fetcher pulls which partition."""

from tinybroker.client.channel import Dialer
from tinybroker.metadata.image import PartitionKey
from tinybroker.metadata.view import MetadataView
from tinybroker.replication.context import Context
from tinybroker.replication.fetcher import Fetcher
from tinybroker.replication.follower import Follower
from tinybroker.storage.log import Log


class Following:
    """A node has a fetcher for each leader that it follows, and none for the rest."""

    def __init__(self, dialer: Dialer, metadata: MetadataView) -> None:
        self._dialer = dialer
        self._metadata = metadata
        self._followers: dict[PartitionKey, Follower] = {}
        self._fetchers: dict[int, Fetcher] = {}

    def follow(self, context: Context, log: Log, leader_id: int, leader_epoch: int) -> None:
        key = (log.topic_id, log.index)
        current = self._followers.get(key)
        if current is not None and current.leader_epoch == leader_epoch:
            return
        self.stop(key)
        if leader_id not in self._fetchers:
            channel = self._dialer.channel(self._metadata.image.brokers[leader_id].address)
            self._fetchers[leader_id] = Fetcher(context, channel)
        follower = self._followers[key] = Follower(log, leader_id, leader_epoch)
        self._fetchers[leader_id].add(key, follower)

    def stop(self, key: PartitionKey) -> None:
        follower = self._followers.pop(key, None)
        if follower is None:
            return
        fetcher = self._fetchers[follower.leader_id]
        fetcher.remove(key)
        if not fetcher.followers:
            self._fetchers.pop(follower.leader_id).close()

    def brokers_changed(self) -> None:
        """A node may have come back at another address."""
        for leader_id, fetcher in self._fetchers.items():
            broker = self._metadata.image.brokers.get(leader_id)
            if broker is not None and broker.address != fetcher.channel.address:
                fetcher.channel.address = broker.address
                fetcher.channel.close()

    def close(self) -> None:
        for fetcher in self._fetchers.values():
            fetcher.close()
        self._fetchers.clear()
        self._followers.clear()
