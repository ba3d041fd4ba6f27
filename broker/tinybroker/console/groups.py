"""The Groups screens, and the open transactions."""

from collections import defaultdict
from collections.abc import Mapping

from tinybroker import real_time
from tinybroker.client import groups, lag, share_groups, topics
from tinybroker.client.groups import TopicPartition
from tinybroker.client.topics import EARLIEST, LATEST, check_range
from tinybroker.config.setting import LONG_MAX
from tinybroker.console.calls import ConsoleCall, Json
from tinybroker.console.offsets import known_offsets
from tinybroker.console.sessions import ConsoleSession
from tinybroker.errors import ArgumentError, BrokerError, check
from tinybroker_protocol.messages import DescribeTransactionsRequest, ListTransactionsRequest

MAX_MEMBERS = 200
MAX_OBSTACLES = 10
# A lag up to this is counted by reading, so that transaction markers do not pass for records.
_COUNTED_LAG = 200
_OPEN_STATES = ["Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence"]


def listing(call: ConsoleCall) -> Json:
    session = call.session
    page, place = call.page(call.searched(groups.list_groups(session), lambda each: each.id))
    commits = {each.id: _commits(session, each) for each in page}
    names = sorted({topic for offsets in commits.values() for topic, _ in offsets})
    described = session.retry("describe the topics", lambda: session.metadata(names)).topics
    ends = known_offsets(session, map(topics.description_of, described), LATEST)
    rows = []
    for group in page:
        offsets = commits[group.id]
        behind = sum(
            max(0, ends[key] - at) if left is None else left
            for key, (at, left) in offsets.items()
            if key in ends
        )
        read = sorted({topic for topic, _ in offsets})
        known = any(key in ends for key in offsets)
        fields = {"topics": read[:3], "topic_count": len(read), "lag": behind if known else None}
        rows.append(group._asdict() | fields)
    return place | {"rows": rows}


def _commits(
    session: ConsoleSession, group: groups.GroupListing
) -> Mapping[TopicPartition, tuple[int, int | None]]:
    """Each offset, and for a share group how many after it are not done with."""
    try:
        if group.type == groups.SHARE:
            found = share_groups.progress(session, group.id)
            return {key: (at, left) for key, (at, left) in found.items() if at is not None}
        return {key: (at, None) for key, at in groups.committed(session, group.id).items()}
    except BrokerError:  # Describe on the cluster lists groups that the user may not describe
        return {}


def describe(call: ConsoleCall) -> Json:
    session = call.session
    group = groups.describe_group(session, call.text("group"))
    places = lag.backlogs(session, group)
    if sum(len(each.unread) for each in places) <= _COUNTED_LAG:
        lags = [each.records for each in lag.count_lags(session, places)]
    else:
        lags = [None if each.end is None else each.capped(len(each.unread)) for each in places]
    owners: dict[TopicPartition, list[str]] = defaultdict(list)
    for member in group.members:
        for key in member.assignment:
            owners[key].append(member.client_id)
    page, place = call.page(list(zip(places, lags, strict=True)))
    rows = [
        {"topic": p.topic, "partition": p.partition, "committed": p.committed, "end": p.end}
        | {"lag": behind, "readers": owners[p.topic, p.partition]}
        for p, behind in page
    ]
    return place | {
        "state": group.state,
        "type": group.type,
        "members": [each._asdict() for each in group.members[:MAX_MEMBERS]],
        "member_count": len(group.members),
        "topics": sorted({each.topic for each in places if each.exists}),
        "rows": rows,
        "lag": sum(each or 0 for each in lags),
        "progress": sum(each.committed or 0 for each in places),
        "obstacles": [o.message for o in lag.obstacles(session, group, places)[:MAX_OBSTACLES]],
    }


def preview_reset(call: ConsoleCall) -> Json:
    """An offset outside a log becomes that log's start or end."""
    session, name = call.session, call.text("topic")
    target = call.choice("to", ("earliest", "latest", "offset", "time"))
    only = None if (number := call.optional_number("partition")) is None else [number]
    read = share_groups.start_offsets if _is_share(call) else groups.committed
    before = read(session, call.text("group"))
    starts = topics.offsets(session, name, EARLIEST, partitions=only)
    ends = after = topics.offsets(session, name, partitions=only)
    if target == "earliest":
        after = starts
    elif target == "offset":
        offset = call.number("offset", most=LONG_MAX)
        after = {n: max(starts[n], min(offset, end)) for n, end in ends.items()}
    elif target == "time":
        found = topics.offsets(
            session, name, call.number("time_ms", most=LONG_MAX), partitions=only
        )
        after = {n: end if found[n] < 0 else found[n] for n, end in ends.items()}
    return {
        "rows": [
            {"partition": n, "before": before.get((name, n)), "after": at, "lag": ends[n] - at}
            for n, at in after.items()
        ]
    }


def reset(call: ConsoleCall) -> Json:
    """It commits the very offsets that the preview showed."""
    name, rows = call.text("topic"), call.given.get("offsets")
    if not isinstance(rows, list) or not all(isinstance(r, list) and len(r) == 2 for r in rows):
        raise ArgumentError("offsets must be pairs of a partition and an offset")
    for partition, offset in rows:
        check_range("a partition", partition, 0)
        check_range("an offset", offset, 0, LONG_MAX)
    write = share_groups.start_at if _is_share(call) else groups.commit
    write(call.session, call.text("group"), {(name, n): offset for n, offset in rows})
    return {}


def _is_share(call: ConsoleCall) -> bool:
    return call.given.get("type") == groups.SHARE


def transactions(call: ConsoleCall) -> Json:
    session, what = call.session, "list the open transactions"

    def attempt() -> Json:
        session.metadata([])
        found = []
        for address in session.brokers.values():
            listed = session.call(ListTransactionsRequest(state_filters=_OPEN_STATES), address)
            check(listed.error_code, what)
            found += [(each.transactional_id, address) for each in listed.transaction_states]
        page, place = call.page(call.searched(sorted(found), lambda each: each[0]))
        rows = [
            {
                "id": name,
                "state": each.transaction_state,
                "producer_id": str(each.producer_id),  # too long for a JavaScript number
                "age_ms": max(0, real_time.wall_ms() - each.transaction_start_time_ms),
                "timeout_ms": each.transaction_timeout_ms,
                "partitions": [(t.topic, n) for t in each.topics for n in t.partitions],
            }
            for name, address in page
            for each in session.call(
                DescribeTransactionsRequest(transactional_ids=[name]), address
            ).transaction_states
            if not each.error_code and each.transaction_state in _OPEN_STATES
        ]
        return place | {"rows": rows}

    return session.retry(what, attempt)
