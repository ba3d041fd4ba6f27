"""The waits of a `Cluster` on records and groups, and what each says when its time runs out."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from importlib import import_module

from tinybroker.client import groups, lag, topics
from tinybroker.client.reader import Record, read_topic
from tinybroker.client.session import ClientSession, UnknownTopicError
from tinybroker.errors import ArgumentError, BrokerError, TinybrokerError
from tinybroker.testing import backlog
from tinybroker.testing.backlog import counted, listed
from tinybroker.testing.running import Progress, RunningCluster
from tinybroker_protocol.errors import ErrorCode


class RecordSearch:
    """The records of a topic for which `where` is true, or all of them."""

    def __init__(
        self,
        session: ClientSession,
        topic: str,
        committed: bool,
        where: Callable[[Record], object] | None,
    ) -> None:
        if where is not None and (not callable(where) or inspect.iscoroutinefunction(where)):
            raise ArgumentError(f"where must be a plain function of a Record, not {where!r}")
        self.topic = topic
        self.noun = "record" if where is None else "matching record"
        self._session = session
        self._committed = committed
        self._where = where
        self._last_read: dict[int, range] | None = None

    def at_least(self, count: int) -> list[Record] | None:
        """Nothing is read until the offsets have moved, and leave room for that many records."""
        __tracebackhide__ = True
        try:
            spans = backlog.offset_ranges(self._session, self.topic, committed=self._committed)
            if sum(map(len, spans.values())) < count or spans == self._last_read:
                return None
            found = self._read()
        except UnknownTopicError:
            self._last_read = None
            return None
        except BrokerError as error:
            if error.code != ErrorCode.OFFSET_OUT_OF_RANGE:  # retention overtook the reading
                raise
            return None
        self._last_read = spans
        found = list(filter(self._where, found))
        return found if len(found) >= count else None

    def contents(self) -> str:
        try:
            records = self._read()
        except UnknownTopicError:
            return f"there is no such topic{_only(_topic_names(self._session))}"
        if not records:
            return "it has none"
        found = Counter(record.partition for record in records)
        places = listed(f"{count} in partition {partition}" for partition, count in found.items())
        text = f"it has {len(records)} ({places})"
        if self._where is None:
            return text
        return f"{text}, and `where` is true of {len(list(filter(self._where, records)))}"

    def _read(self) -> list[Record]:
        return list(read_topic(self._session, self.topic, committed=self._committed))


def for_records(
    cluster: RunningCluster, search: RecordSearch, count: int, query: object, timeout: float
) -> list[Record]:
    __tracebackhide__ = True
    if query is not None and not hasattr(query, "isActive"):
        raise ArgumentError(f"query must be a started StreamingQuery, not {query!r}")
    what = f"{counted(count, search.noun)} in {search.topic!r}"

    def check() -> Progress[list[Record]]:
        __tracebackhide__ = True
        # The query is asked first, so that all it wrote before it ended is counted.
        trouble = None
        if query is not None:
            trouble = import_module("tinybroker.spark.kit").query_trouble(query, cluster.session)
        found = search.at_least(count)
        if found is None and trouble is not None and trouble.fatal:
            raise TinybrokerError(f"gave up waiting for {what}: {trouble.text}")
        aside = "" if trouble is None else f"; {trouble.text}"
        return found is not None, found or [], lambda: _shortfall(cluster, search, aside)

    return cluster.wait(what, check, timeout)


def for_lag(
    cluster: RunningCluster, group: str, most: int, only: str | Iterable[str] | None, timeout: float
) -> None:
    __tracebackhide__ = True
    topics.check_range("lag", most, 0)
    names = None if only is None else _check_topics(only)
    session = cluster.session

    def check() -> Progress[None]:
        found = backlog.find_group(session, group)
        if found is None:
            return False, None, lambda: _no_such_group(cluster)
        try:
            places = [each for each in lag.backlogs(session, found, names) if each.exists]
        except UnknownTopicError as error:
            reason = error.args[1]
            return False, None, lambda: f"{reason}{_only(_topic_names(session))}"
        if not places:
            return False, None, "it has committed nothing, and is assigned no partition"
        return lag.at_most(session, places, most), None, lambda: _behind(session, places, names)

    where = "" if names is None else f" in {listed(map(repr, names))}"
    cluster.wait(f"group {group!r} to lag by at most {most}{where}", check, timeout)


def for_members(cluster: RunningCluster, group: str, count: int, timeout: float) -> None:
    __tracebackhide__ = True

    def check() -> Progress[None]:
        found = backlog.find_group(cluster.session, group)
        if found is None:
            return count == 0, None, lambda: _no_such_group(cluster)
        done = len(found.members) == count and (count == 0 or found.state == "Stable")
        clients = listed(repr(member.client_id) for member in found.members)
        instead = f"it is {found.state} with {counted(len(found.members), 'member')}"
        return done, None, f"{instead}: {clients}" if clients else instead

    cluster.wait(f"{counted(count, 'member')} in group {group!r}", check, timeout)


def _check_topics(given: str | Iterable[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"topics must be one or more names, not {given!r}")
    return names


def _behind(session: ClientSession, places: list[lag.Backlog], names: list[str] | None) -> str:
    lags = lag.count_lags(session, places)
    behind = [place for place, each in zip(places, lags, strict=True) if each.records != 0]
    text = listed(behind, "; ")
    committed = {each.topic for each in places if each.committed is not None}
    if names is None and committed and any(each.topic not in committed for each in behind):
        text += ". If it never commits in a topic, as in a changelog, name the others in topics="
    return text


def _shortfall(cluster: RunningCluster, search: RecordSearch, aside: str) -> str:
    from tinybroker.testing import causes

    likely = causes.of_topics(cluster.session, cluster.client_activity(), [search.topic])
    return ". ".join([search.contents() + aside, " ".join(likely)]).rstrip(". ")


def _topic_names(session: ClientSession) -> list[str]:
    return [each.name for each in topics.list_topics(session) if not each.internal]


def _no_such_group(cluster: RunningCluster) -> str:
    others = [each.id for each in groups.list_groups(cluster.session)]
    return f"there is no such group{_only(others)}"


def _only(others: list[str]) -> str:
    return f", only {listed(map(repr, others))}" if others else ""
