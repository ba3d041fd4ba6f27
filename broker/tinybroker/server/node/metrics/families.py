"""Every metric that a node serves, with its help text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, cast

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from tinybroker.metadata.image import NO_LEADER
from tinybroker.metadata.quotas import QUOTA_NAMES
from tinybroker.server.apis.table import APIS
from tinybroker.server.network.connection import ConnectionLimits
from tinybroker.server.node.components import Components
from tinybroker.server.node.metrics.lag import GroupLags
from tinybroker.server.node.metrics.recorder import BUCKETS_S, Histogram, MetricsRecorder
from tinybroker_protocol.errors import ErrorCode

_PREFIX = "tinybroker_"
_TITLES = {api.name: api.title for api in APIS}
_ERROR_NAMES = {int(code): code.name for code in ErrorCode}
_BOUNDS = [*map(str, BUCKETS_S), "+Inf"]
_PROCESS = ProcessCollector(registry=None)

# An event's help, its label, and the values that are there from the start.
_EVENTS = {
    "connections_dropped": ("Connections that the node ended.", "cause", ()),
    "isr_changes": ("Changes to the ISRs of partitions led here.", "kind", ("shrink", "expand")),
    "leader_elections": ("Partitions that this node took over.", "kind", ("clean", "unclean")),
    "throttled_requests": ("Requests that exceeded a client quota.", "quota", QUOTA_NAMES),
}
_ACTIVITIES = {
    "event_loop_lag": "How late a timer fires.",
    "log_fsync": "Syncing one log, the metadata log included.",
    "quorum_commit": "From the leader's append to its commit.",
    "quorum_replication": "From the leader's append until each follower reports it.",
    "quorum_fsync": "Making the metadata log durable.",
    "quorum_apply": "Applying newly committed metadata.",
    "throttle": "The pause that a client was told, for each quota that it exceeded.",
}

_Series = Mapping[tuple[str, ...], float]
_Histograms = Mapping[tuple[str, ...], Histogram]


def of_process(
    recorder: MetricsRecorder, limits: ConnectionLimits, *, ready: bool
) -> Iterator[Metric]:
    """What is known from the start, before the node has joined a cluster."""
    yield from _PROCESS.collect()
    yield _gauge("ready", "1 if /readyz says so.", ready)
    requests: _Histograms = {(_TITLES[api],): each for api, each in recorder.requests.items()}
    counts = {api: sum(each.counts) for api, each in requests.items()}
    yield _counter("requests", "Requests served.", ["api"], counts)
    errors: _Series = {
        (_TITLES[api], _ERROR_NAMES.get(code, "UNKNOWN_SERVER_ERROR")): count
        for (api, code), count in recorder.errors.items()
    }
    yield _counter("request_errors", "Responses that hold an error.", ["api", "error"], errors)
    yield _histogram("request", "From starting a request to its answer.", ["api"], requests)
    yield _counter("received_bytes", "Bytes of requests.", [], {(): recorder.received_bytes})
    yield _counter("sent_bytes", "Bytes of responses.", [], {(): recorder.sent_bytes})
    admission = limits.admission
    connections: _Series = {("client",): len(admission.clients), ("node",): len(admission.nodes)}
    yield _gauges("connections", "Open inbound connections.", ["kind"], connections)
    yield _gauge("buffered_bytes", "What counts against max.buffered.bytes.", limits.buffers.total)
    for event, (text, label, known) in _EVENTS.items():
        seen = recorder.events[event]
        yield _counter(event, text, [label], {(each,): seen[each] for each in (*known, *seen)})
    for activity, text in _ACTIVITIES.items():
        yield _histogram(activity, text, [], {(): recorder.activities[activity]})


def of_cluster(node: Components, lags: GroupLags) -> Iterator[Metric]:
    image, quorum = node.metadata.image, node.quorum
    states = [state for _, _, state in image.partitions()]
    led = [state for state in states if state.leader == node.node_id]
    yield _gauge("live_brokers", "Brokers that are not fenced.", len(image.live_brokers()))
    yield _gauge("partitions", "Partitions in the cluster.", len(states))
    offline = sum(state.leader == NO_LEADER for state in states)
    yield _gauge("offline_partitions", "Partitions in the cluster without a leader.", offline)
    yield _gauge("led_partitions", "Partitions led here.", len(led))
    short = sum(len(state.isr) < len(state.original) for state in led)
    yield _gauge("under_replicated_partitions", "Led here, with a replica out of sync.", short)
    unwritable = sum(len(state.isr) < state.min_isr for state in led)
    yield _gauge("under_min_isr_partitions", "Led here, and refusing acks=all.", unwritable)

    text = "Records between a group's committed offsets and the high watermarks."
    yield _gauges("group_lag", text, ["group", "topic"], dict(lags.records.items()))
    text = "Groups coordinated here whose lag is not reported in full."
    yield _gauge("group_lag_omitted", text, lags.groups_left_out)

    yield _gauge("quorum_epoch", "It rises with each election of a controller.", quorum.epoch)
    yield _gauge("quorum_is_leader", "1 on the active controller.", quorum.is_leader)
    yield _gauge("quorum_applied_offset", "The metadata applied here.", quorum.applied_offset)
    replicas = quorum.replicas() if quorum.is_leader else []
    end_offset = max((each.end_offset for each in replicas), default=0)
    behind: _Series = {
        (str(each.member.node_id),): end_offset - max(each.end_offset, 0) for each in replicas
    }
    yield _gauges("quorum_lag", "Metadata records that a node lacks.", ["node"], behind)


def render(families: Sequence[Metric]) -> bytes:
    class Fixed(Collector):
        def collect(self) -> Iterable[Metric]:
            return families

    return generate_latest(Fixed())


def _gauge(name: str, text: str, value: float) -> Metric:
    return _gauges(name, text, [], {(): value})


def _family(kind: type[Any], name: str, text: str, labels: list[str], series: _Series) -> Metric:
    family = kind(_PREFIX + name, text, labels=labels)
    for values, amount in series.items():
        family.add_metric(values, amount)
    return cast(Metric, family)


_counter = partial(_family, CounterMetricFamily)
_gauges = partial(_family, GaugeMetricFamily)


def _histogram(name: str, text: str, labels: list[str], series: _Histograms) -> Metric:
    family = HistogramMetricFamily(f"{_PREFIX}{name}_seconds", text, labels=labels)
    for values, each in series.items():
        buckets = list(zip(_BOUNDS, accumulate(each.counts), strict=True))
        family.add_metric(values, buckets, each.sum_s)
    return family
