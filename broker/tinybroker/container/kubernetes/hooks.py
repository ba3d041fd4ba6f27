"""The chart's hooks, which are clients of the Service: its topics, and `helm test`."""

import json
import time
import uuid
from collections.abc import Mapping
from typing import Any

from tinybroker.client import configs, topics
from tinybroker.client.client import Client
from tinybroker.client.session import ClientSession
from tinybroker.container.kubernetes.pod import Pod
from tinybroker.errors import BrokerError, TimedOutError, TinybrokerError
from tinybroker.local.terminal import say
from tinybroker_protocol.errors import ErrorCode

TEST_TOPIC = "helm-test"

_PATIENCE_S = 240  # less than Helm's own, so that the cause is shown
_CALL_TIMEOUT_S = 60
_RETRY_S = 0.5


def open_session(pod: Pod) -> ClientSession:
    """The Service refuses connections until a pod is ready."""
    security = pod.client_settings()
    session = ClientSession(str(pod.service), timeout=_CALL_TIMEOUT_S, security=security)
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            session.retry("reach the cluster", lambda: session.metadata([]))
            return session
        except TimedOutError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_S)


def apply_topics(session: ClientSession, as_json: str) -> None:
    """Nothing is ever deleted, and a setting that is not named is left alone."""
    for wanted in json.loads(as_json):
        name = wanted["name"]
        if _create(session, wanted):
            say(f"Created topic {name}")
            continue
        found = topics.describe_topic(session, name).partitions
        count = wanted.get("partitions", len(found))
        if count < len(found):
            raise TinybrokerError(
                f"topics: {name} has {len(found)} partitions, which cannot become {count}"
            )
        if count > len(found):
            topics.add_partitions(session, name, count)
        if wanted.get("config"):
            configs.alter(session, name, wanted["config"])
        say(f"Topic {name} has {count} partitions and its settings")


def round_trip(session: ClientSession) -> None:
    _create(session, {"name": TEST_TOPIC, "partitions": 1, "config": {"retention.ms": 3_600_000}})
    log, value = Client(session).log(TEST_TOPIC), uuid.uuid4().hex.encode()
    offset = log.append(value, key=b"test")
    if (found := [record.value for record in log.read(offset, max_records=1)]) != [value]:
        raise TinybrokerError(f"wrote {value!r} at offset {offset}, but read {found}")
    say(f"Wrote and read offset {offset} of {TEST_TOPIC}")


def _create(session: ClientSession, wanted: Mapping[str, Any]) -> bool:
    """False if it exists. The nodes that its replicas need may still be starting."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            topics.create_topic(
                session,
                wanted["name"],
                partitions=wanted.get("partitions"),
                replication_factor=wanted.get("replicationFactor"),
                config=wanted.get("config"),
            )
            return True
        except BrokerError as error:
            if error.code == ErrorCode.TOPIC_ALREADY_EXISTS:
                return False
            if error.code != ErrorCode.INVALID_REPLICATION_FACTOR or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_S)
