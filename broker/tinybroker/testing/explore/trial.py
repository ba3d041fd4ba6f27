"""One run of a test on one cluster, under the faults that are planned for it."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tinybroker import real_time
from tinybroker.client.reader import Record, read_topic
from tinybroker.errors import CrashError, TinybrokerError
from tinybroker.local import node_commands
from tinybroker.local.requests.script import Sighting
from tinybroker.local.supervisor import on_each
from tinybroker.testing import aio
from tinybroker.testing.explore import NODES
from tinybroker.testing.explore.faults import FaultPlan
from tinybroker.testing.explore.moments import Moment
from tinybroker.testing.explore.script import Exchange, FaultScript
from tinybroker.testing.running import RunningCluster

_SETTLE_S, _READ_S, _CLEAN_UP_S, _POLL_S = 2.0, 5.0, 5.0, 0.005
_MAX_TOPICS, _MAX_RECORDS = 20, 10_000


class TopicContents(NamedTuple):
    committed: list[Record]
    uncommitted: list[Record]  # in transactions that are open or aborted


class Trial:
    """A front end calls `attach` before the test uses the cluster, and `finish` before it closes.

    It ends the test once that is `overdue`, `timeout` seconds after the last fault.
    One that is `tentative` is never the one reported, so its topics are read only if it has failed.
    """

    def __init__(
        self, plan: FaultPlan = (), timeout: float | None = None, *, tentative: bool = False
    ) -> None:
        self.plan = plan
        self.timeout = timeout
        self.failed = False
        self.hung = False  # it was ended, being overdue
        self.may_kill = False  # whether one more dead node is within the cluster's guarantee
        self.topics: dict[str, TopicContents] = {}  # as they were left, if that is of use
        self._tentative = tentative
        self._spared_until = 0.0
        self._cluster: RunningCluster | None = None
        self._script: FaultScript | None = None

    def attach(self, cluster: RunningCluster) -> None:
        self._cluster = cluster
        self._script = FaultScript(cluster.supervisor, self.plan)
        cluster.supervisor.run(self._script.install())
        cluster.settle = self._settle

    @property
    def journal(self) -> list[Exchange]:
        return list(self._script.journal.values()) if self._script else []

    @property
    def fired(self) -> list[Exchange]:
        return self._script.fired if self._script else []

    @property
    def all_fired(self) -> bool:
        return len(self.fired) == len(self.plan)

    @property
    def trouble(self) -> str | None:
        """Why the cluster did not heal. The test is then not to blame."""
        return self._script.trouble if self._script else None

    def overdue(self) -> bool:
        since = self._script.fired_at if self._script and self._cluster else None
        if since is None or self.timeout is None:
            return False
        return real_time.monotonic() > max(since + self.timeout, self._spared_until)

    def note_hang(self) -> None:
        """The front end is ending the test, which now gets a while to close its clients."""
        self.hung = True
        self._spared_until = real_time.monotonic() + _CLEAN_UP_S

    def moments(self) -> Iterator[tuple[Moment, Sighting]]:
        """Those that came after all of its faults."""
        for each in self.journal:
            if each.faults_before == len(self.plan):
                yield from ((moment, each.request) for moment in each.moments)

    def finish(self) -> None:
        """Deal no more faults, and read the topics. A fixture's teardown may have failed unseen."""
        cluster, self._cluster = self._cluster, None
        if cluster is None or self._script is None:
            return
        supervisor = cluster.supervisor
        timeline = list(supervisor.history.timeline)
        self.may_kill = len(supervisor.nodes) >= NODES and not any(
            event.startswith("node ") for event in timeline
        )
        if supervisor.closed or (self._tentative and not self.failed):
            return
        try:
            supervisor.run(self._script.withdraw())
            self._settle(cluster)
            self._read_topics(cluster)
        except CrashError as error:  # it is raised only once, and has yet to fail the test
            supervisor.history.unreported_crashes.append(str(error))

    def _settle(self, cluster: RunningCluster | None = None) -> None:
        """Wait until a reader sees what has been acknowledged, as it does at once on one node."""
        cluster = cluster or self._cluster
        if cluster is None or self._script is None or cluster.supervisor.inherited:
            return
        supervisor = cluster.supervisor

        async def is_settled() -> bool:
            return all(await on_each(supervisor.responsive, node_commands.is_settled))

        while self._script.healing:
            aio.stop_if_cancelled()
            real_time.sleep(_POLL_S)
        deadline = real_time.monotonic() + _SETTLE_S  # under steady writes it never is
        while not supervisor.run(is_settled()) and real_time.monotonic() < deadline:
            real_time.sleep(_POLL_S)

    def _read_topics(self, cluster: RunningCluster) -> None:
        def read(topic: str, *, committed: bool) -> list[Record]:
            found = read_topic(cluster.session, topic, committed=committed)
            return list(itertools.islice(found, _MAX_RECORDS))

        requests = [each.request for each in self.journal]
        used = (name for r in requests if r.api in ("Produce", "Fetch") for name in r.subjects)
        for topic in list(dict.fromkeys(used))[:_MAX_TOPICS]:
            with _unless_unreadable(), cluster.session.within(_READ_S):
                committed, every = read(topic, committed=True), read(topic, committed=False)
                if len(every) < _MAX_RECORDS:
                    places = {(each.partition, each.offset) for each in committed}
                    others = [r for r in every if (r.partition, r.offset) not in places]
                    self.topics[topic] = TopicContents(committed, others)


@contextlib.contextmanager
def _unless_unreadable() -> Iterator[None]:
    """The test may have deleted a topic, or left its leader down."""
    try:
        yield
    except CrashError:
        raise
    except TinybrokerError:
        pass
