"""The rules by which the chart checks a setting agree with the broker."""

import json

import pytest
import re2

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.setting import ConfigError
from tinybroker.config.topic import TopicConfig
from tools import chart_settings

RULES = json.loads(chart_settings.render())
SAMPLES = [
    "",
    "0",
    "-1",
    "9",
    "10",
    "1.5",
    "0.5",
    "1e-07",
    "true",
    "False",
    "x",
    "a,,b",
    "a,b",
    "*",
]


def chart_takes(rule, text):
    if "pattern" in rule:
        return bool(re2.fullmatch(f"(?s:{rule['pattern']})", text))
    return bool(re2.fullmatch("-?[0-9]+", text)) and int(rule["min"]) <= int(text) <= int(
        rule["max"]
    )


def broker_takes(name, row, text):
    try:
        row.parse(name, text)
    except ConfigError:
        return False
    return True


def test_the_file_is_up_to_date():
    assert chart_settings.FILE.read_text() == chart_settings.render(), (
        "run `python -m tools.chart_settings`"
    )


@pytest.mark.parametrize(("kind", "table"), [("broker", BrokerConfig), ("topic", TopicConfig)])
def test_the_chart_takes_each_default_and_nothing_that_the_broker_refuses(kind, table):
    for name, row in table.SETTINGS.items():
        rule = RULES[kind].get(name, {"refused": "internal"})
        if "refused" in rule:
            continue
        if name == row.name:
            assert chart_takes(rule, row.show(row.default) or ""), name
        edges = [
            str(int(rule[end]) + n) for end in ("min", "max") if end in rule for n in (-1, 0, 1)
        ]
        for text in (*SAMPLES, *edges):
            assert broker_takes(name, row, text) or not chart_takes(rule, text), (name, text)


def test_no_setting_of_the_pods_own_can_be_undone(pod):
    merged = {"http.allowed.hosts", "broker.heartbeat.interval.ms"}
    own = pod.broker_settings(None).keys() - merged
    assert not [name for name in own if "refused" not in RULES["broker"][name]]
