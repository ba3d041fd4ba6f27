"""Feeding a `Cluster`, looking at it, and waiting for it."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from tinybroker.client import groups, topics
from tinybroker.client.client import IsolationLevel, reads_committed
from tinybroker.client.errors import ArgumentError, BrokerError
from tinybroker.client.reader import Record, read_topic
from tinybroker.client.session import DEFAULT_TIMEOUT, UnknownTopicError
from tinybroker.client.writer import TOO_LARGE, Outgoing
from tinybroker.errors import TinybrokerError
from tinybroker.testing import chores, survey
from tinybroker.testing.base import ClusterBase, Sight
from tinybroker.testing.clues import Clues
from tinybroker.testing.survey import counted, listed
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.records import partition_for_key

if TYPE_CHECKING:
    from tinybroker.testing.rows import Key, Row, Timestamp

_BATCH_BYTES = 256 << 10
_RECORD_OVERHEAD = 16


class Looking(ClusterBase):
    def send(
        self, topic: str, rows: Iterable[Row], *, key: Key = None, timestamp: Timestamp = None
    ) -> None:
        """Append dicts as JSON, and bytes as they are. Returns when all are acknowledged.

        `key` and `timestamp` each take the name of a field, a function of the row, or one value
        for all rows. Keys are placed as Java's producer does; rows without one go to partition 0.
        """
        from tinybroker.testing.rows import to_records

        topics.check_name(topic)
        records = to_records(rows, key, timestamp)
        self._session.forget()
        count = topics.ensure_topic(self._session, topic)
        placed: dict[int, list[Outgoing]] = {}
        for record in records:
            partition = 0 if record.key is None else partition_for_key(record.key, count)
            placed.setdefault(partition, []).append(record)
        for partition, batch in placed.items():
            self._append(topic, partition, batch)

    def records(
        self, topic: str, *, isolation_level: IsolationLevel = "read_committed"
    ) -> list[Record]:
        """Every record of a topic, by partition and offset."""
        topics.check_name(topic)
        return list(read_topic(self._session, topic, committed=reads_committed(isolation_level)))

    def wait_for_records(
        self,
        topic: str,
        count: int,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        isolation_level: IsolationLevel = "read_committed",
        query: object = None,
    ) -> list[Record]:
        """Wait for at least `count` records, and return all that are there, so duplicates show.

        `query` is the Spark `StreamingQuery` that is to write them: its death ends the wait.
        """
        __tracebackhide__ = True
        topics.check_name(topic)
        topics.check_range("count", count, 0)
        committed = reads_committed(isolation_level)
        if query is not None and not hasattr(query, "isActive"):
            raise ArgumentError(f"query must be a started StreamingQuery, not {query!r}")
        what = f"{counted(count, 'record')} in {topic!r}"

        def look() -> Sight[list[Record]]:
            __tracebackhide__ = True
            # The query is asked first, so that all it wrote before it ended is counted.
            trouble = None
            if query is not None:
                trouble = import_module("tinybroker.spark.kit").query_trouble(query, self._session)
            found = self._at_least(topic, count, committed)
            if found is None and trouble is not None and trouble.fatal:
                raise TinybrokerError(f"gave up waiting for {what}: {trouble.text}")
            aside = "" if trouble is None else f"; {trouble.text}"
            return found is not None, found or [], lambda: self._shortfall(topic, committed, aside)

        return self._wait(what, look, timeout)

    def committed(self, group: str) -> dict[tuple[str, int], int]:
        """A group's committed offsets, by (topic, partition)."""
        _check_group(group)
        return groups.committed(self._session, group)

    def wait_for_lag(self, group: str, lag: int = 0, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Wait until at most `lag` records of the group's topics lie past its committed offsets."""
        __tracebackhide__ = True
        _check_group(group)
        topics.check_range("lag", lag, 0)

        def look() -> Sight[None]:
            found = survey.find_group(self._session, group)
            if found is None:
                return False, None, self._no_such_group
            places = survey.backlogs(self._session, found)
            if not places:
                return False, None, "it has committed nothing, and is assigned no partition"
            behind = listed((each for each in places if each.position < each.end), "; ")
            return survey.lags_at_most(self._session, places, lag), None, behind

        self._wait(f"group {group!r} to lag by at most {lag}", look, timeout)

    def wait_for_members(self, group: str, count: int, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Wait until a group has exactly `count` members, and its rebalance is over."""
        __tracebackhide__ = True
        _check_group(group)
        topics.check_range("count", count, 0)

        def look() -> Sight[None]:
            found = survey.find_group(self._session, group)
            if found is None:
                return count == 0, None, self._no_such_group
            done = len(found.members) == count and (count == 0 or found.state == "Stable")
            clients = listed(repr(member.client_id) for member in found.members)
            instead = f"it is {found.state} with {counted(len(found.members), 'member')}"
            return done, None, f"{instead}: {clients}" if clients else instead

        self._wait(f"{counted(count, 'member')} in group {group!r}", look, timeout)

    def wait_until_healthy(self, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Wait until every node is up, and every partition has a leader and a full ISR."""
        __tracebackhide__ = True

        def look() -> Sight[None]:
            problems = self._supervisor.run(self._problems())
            return not problems, None, listed(problems, "; ")

        self._wait("a healthy cluster", look, timeout)

    def _append(self, topic: str, partition: int, batch: list[Outgoing]) -> None:
        size = sum(len(r.value or b"") + len(r.key or b"") + _RECORD_OVERHEAD for r in batch)
        if size <= _BATCH_BYTES or len(batch) == 1:
            try:
                self._writer.append(topic, partition, batch)
                return
            except BrokerError as error:
                if error.code not in TOO_LARGE or len(batch) == 1:
                    raise
        half = len(batch) // 2
        self._append(topic, partition, batch[:half])
        self._append(topic, partition, batch[half:])

    def _at_least(self, topic: str, count: int, committed: bool) -> list[Record] | None:
        """Nothing is read until the offsets leave room for that many records."""
        try:
            spans = survey.extents(self._session, topic, committed=committed)
            if sum(map(len, spans.values())) < count:
                return None
            found = list(read_topic(self._session, topic, committed=committed))
        except UnknownTopicError:
            return None
        except BrokerError as error:
            if error.code != ErrorCode.OFFSET_OUT_OF_RANGE:  # retention overtook the reading
                raise
            return None
        return found if len(found) >= count else None

    def _shortfall(self, topic: str, committed: bool, aside: str) -> str:
        from tinybroker.testing import causes

        likely = causes.of_topics(self._session, self._clues(), [topic])
        return ". ".join([self._holding(topic, committed) + aside, " ".join(likely)]).rstrip(". ")

    def _clues(self) -> Clues:
        async def collect() -> Clues:
            await self._supervisor.push()  # a node's answer follows all that it has reported
            return copy.deepcopy(self._supervisor.observer.clues)

        return self._supervisor.run(collect())

    def _holding(self, topic: str, committed: bool) -> str:
        try:
            found = Counter(
                r.partition for r in read_topic(self._session, topic, committed=committed)
            )
        except UnknownTopicError:
            others = [each.name for each in topics.list_topics(self._session) if not each.internal]
            return f"there is no such topic{_only(others)}"
        where = listed(f"{count} in partition {partition}" for partition, count in found.items())
        return f"it has {found.total()} ({where})" if found else "it has none"

    def _no_such_group(self) -> str:
        others = [each.id for each in groups.list_groups(self._session)]
        return f"there is no such group{_only(others)}"

    async def _problems(self) -> list[str]:
        supervisor = self._supervisor
        ready = [member for member in supervisor.members if member.ready and member.connected]
        # A node that an operator removed while it was down is not missed.
        registered = {
            id for ids in await supervisor.on_each(ready, chores.registered) for id in ids
        }
        problems = [
            f"node {node.id} is {affliction}"
            for node in self.nodes
            if node.running or node.id in registered or not ready
            for affliction in node._afflictions()
        ]
        for seen in await supervisor.on_each(ready, chores.problems):
            problems += seen
        if len(set(await supervisor.on_each(ready, chores.metadata_offset))) > 1:
            problems.append("the nodes have not all seen the last change")
        return list(dict.fromkeys(problems))


def _check_group(group: object) -> None:
    if not isinstance(group, str):
        raise ArgumentError(f"group must be str, not {type(group).__name__}")


def _only(others: list[str]) -> str:
    return f", only {listed(map(repr, others))}" if others else ""
