"""Checking and injecting the faults on requests that a test asks for, and listing the requests."""

import itertools

from tinybroker.client import topics
from tinybroker.errors import ArgumentError
from tinybroker.local import names, operations
from tinybroker.local.conditions import FaultRule
from tinybroker.local.faults import Fault, Request
from tinybroker.local.supervisor import Supervisor

_MAX_DELAY_SECONDS = 86_400
_rule_ids = itertools.count()


def rule(api: str, topic: str | None, client_id: str | None) -> FaultRule:
    """One that drops the response, unless it is given an error or a delay."""
    _check_filters(topic, client_id)
    names.check_api(api, topic)
    return FaultRule(next(_rule_ids), api, topic, client_id)


def delay_ms(seconds: float) -> float:
    if not isinstance(seconds, int | float) or not 0 <= seconds <= _MAX_DELAY_SECONDS:
        raise ArgumentError(f"seconds must be from 0 to {_MAX_DELAY_SECONDS}, not {seconds!r}")
    return seconds * 1000


def inject(supervisor: Supervisor, rule: FaultRule, times: int | None) -> Fault:
    if times is not None:
        topics.check_range("times", times, 1)

    def withdraw() -> None:
        if not supervisor.closed:
            supervisor.run(supervisor.send_conditions())

    fault = Fault(rule, times, withdraw)
    supervisor.run(operations.inject(supervisor, fault))
    return fault


def requests(
    supervisor: Supervisor, api: str | None, topic: str | None, client_id: str | None
) -> list[Request]:
    _check_filters(topic, client_id)
    if api is not None:
        names.check_api(api, topic)
    return [
        each
        for each in supervisor.run(operations.requests(supervisor))
        if api in (None, each.api)
        and client_id in (None, each.client_id)
        and topic in (None, *each.topics)
    ]


def _check_filters(topic: object, client_id: object) -> None:
    for name, value in (("topic", topic), ("client_id", client_id)):
        if value is not None:
            topics.check_text(name, value)
