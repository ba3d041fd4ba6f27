"""A client for what tests ask of a cluster beyond the public API: offsets, groups, replicas."""

from tinybroker.client import configs, groups, reader, topics
from tinybroker.client.session import DEFAULT_TIMEOUT, ClientSession
from tinybroker.client.writer import Writer
from tinybroker.local.interceptor import CLUSTER_CLIENT_ID


def _on_a_new_session(function):
    def method(self, *arguments, **options):
        with self.session() as session:
            return function(session, *arguments, **options)

    return method


class SupportClient:
    """A client of a `Cluster`, or of anything else that has `bootstrap_servers`.

    Each call makes its own connections, so there is nothing to close and no stale leader. As with
    a `Cluster`'s own calls, injected faults pass it by and `Cluster.requests` does not list it.
    `via` is the node to ask first, for when another is paused or isolated.
    """

    def __init__(self, cluster, *, via=None, timeout=DEFAULT_TIMEOUT):
        self._cluster = cluster
        self._via = via
        self._timeout = timeout

    def session(self):
        """A new `ClientSession`, which the caller closes."""
        if hasattr(self._cluster, "client_config"):
            settings = self._cluster.client_config("java")
        else:
            settings = {"bootstrap.servers": self._cluster.bootstrap_servers}
        addresses = settings.pop("bootstrap.servers")
        return ClientSession(
            self._via.address if self._via else addresses,
            timeout=self._timeout,
            client_id=CLUSTER_CLIENT_ID,
            security=settings,
        )

    call = _on_a_new_session(ClientSession.call)
    ask = _on_a_new_session(ClientSession.ask)
    metadata = _on_a_new_session(ClientSession.metadata)

    describe_topic = _on_a_new_session(topics.describe_topic)
    delete_topics = _on_a_new_session(topics.delete_topics)
    alter_topic_config = _on_a_new_session(configs.alter)
    offsets = _on_a_new_session(topics.offsets)

    list_groups = _on_a_new_session(groups.list_groups)
    describe_group = _on_a_new_session(groups.describe_group)
    commit = _on_a_new_session(groups.commit)
    committed = _on_a_new_session(groups.committed)

    def append(self, topic, partition, records):
        with self.session() as session:
            return Writer(session).append(topic, partition, records)

    def read_topic(self, topic, *, committed=True):
        with self.session() as session:
            return list(reader.read_topic(session, topic, committed=committed))
