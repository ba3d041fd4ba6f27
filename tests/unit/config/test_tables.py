"""The settings' tables tell the truth: every row acts, and the manual has them all."""

import ast
from pathlib import Path

import tinybroker
from tinybroker.config import kafka_only
from tinybroker.config.broker import BrokerConfig
from tinybroker.config.group import GroupConfig
from tinybroker.config.topic import TopicConfig
from tools import settings_table


def test_every_setting_is_read_by_the_broker():
    read = {
        node.attr
        for path in Path(tinybroker.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
    }
    overrides = [*TopicConfig.SETTINGS.values(), *GroupConfig.SETTINGS.values()]
    inherited = {row.inherits for row in overrides}
    rows = [*overrides, *(r for r in BrokerConfig.SETTINGS.values() if r.name not in inherited)]
    assert {row.name for row in rows if not row.tuning and row.attribute not in read} == set()


def test_the_manual_matches_the_tables():
    page = settings_table.PAGE.read_text()
    assert page == settings_table.render(), "run `python -m tools.settings_table`"


def test_the_hint_for_a_topics_name_of_a_setting_follows_the_topics_table():
    rows = TopicConfig.SETTINGS.values()
    renamed = {row.name: row.inherits for row in rows if row.inherits not in (None, row.name)}
    assert renamed == kafka_only.OF_A_TOPIC
