import json
import re
import runpy

import pytest

from tests.support.toolchains import require
from tinybroker_protocol import messages
from tools.codegen.generate import MESSAGES, generate
from tools.codegen.schema import snake_case
from tools.codegen.sources import kafka_schemas, own_schemas


@pytest.fixture
def output(tmp_path):
    (tmp_path / "messages").mkdir()
    return tmp_path / "messages"


def schema(name, *fields, **overrides):
    document = {"name": name, "type": "data", "validVersions": "0-1", "flexibleVersions": "1+"}
    entries = [{"name": "A", "type": "int32", "versions": "0+", **field} for field in fields]
    return json.dumps({**document, "fields": entries, **overrides})


def modules(directory):
    return {p.name: p.read_text() for p in directory.glob("*.py") if p.name != "__init__.py"}


def test_the_committed_messages_are_what_the_generator_writes(output):
    require("java")
    assert generate({**kafka_schemas(), **own_schemas()}, output) == []
    assert modules(output) == modules(MESSAGES), "run `python -m tools.codegen`"
    assert (output / "__init__.pyi").read_text() == (MESSAGES / "__init__.pyi").read_text()


def test_every_message_can_be_imported_from_the_package():
    names = re.findall(r" as (\w+)", (MESSAGES / "__init__.pyi").read_text())
    assert len(names) == len(modules(MESSAGES))
    assert [getattr(messages, name).__name__ for name in names] == names
    assert not hasattr(messages, "NoSuchRequest")


def test_a_module_keeps_a_schemas_facts_and_drops_its_prose_and_unstable_version(output):
    fields = [
        {"name": "Url", "type": "string", "default": "a://b", "about": "Prose."},
        {"name": "From", "default": "0x10"},
        {"name": "Later", "versions": "1+"},
    ]
    text = "// Prose.\n" + schema("Thing", *fields, latestVersionUnstable=True) + " // Prose."
    assert generate({"Thing": text}, output) == []
    thing = runpy.run_path(output / "thing.py")["Thing"]
    assert (repr(thing()), thing.MAX_VERSION) == ("Thing(url='a://b', from_=16)", 0)
    assert "Prose" not in modules(output)["thing.py"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "Expecting property name"),
        ("{}", "'validVersions' is missing"),
        (schema("Other"), "calls itself 'Other'"),
        (schema("Bad", type="request"), "there is no BadResponse"),
        (schema("Bad", {"type": "int33"}), "unknown type 'int33'"),
        (schema("Bad", {}, {}), "share a name or a tag"),
        (schema("Bad", {"name": "Encode"}), "cannot be named 'encode'"),
        (schema("Bad", {"type": "Field", "fields": []}), "cannot be named 'Field'"),
        (schema("Bad", {"tag": 0}), "must be tagged, and flexible"),
        (schema("Bad", {"nullableVersions": "0+"}), "cannot be null"),
        (schema("Bad", {"type": "string", "default": "null"}), "not nullable"),
        (schema("Bad", {"type": "bytes", "default": "a"}), "cannot have the default 'a'"),
    ],
)
def test_a_bad_schema_is_named_and_does_not_hold_up_the_others(output, text, problem):
    (reported,) = generate({"Bad": text, "Good": schema("Good", {})}, output)
    assert reported.startswith("Bad: ")
    assert problem in reported
    assert list(modules(output)) == ["good.py"]


def test_only_a_generated_module_whose_schema_is_gone_is_removed(output):
    generate({name: schema(name) for name in ("Gone", "Broken")}, output)
    (output / "written.py").write_text("")
    generate({"Broken": "{"}, output)
    assert sorted(modules(output)) == ["broken.py", "written.py"]


def test_names_are_split_into_words():
    names = ["ISRNodes", "KRaftVersion", "V3AndBelowTopics", "Enable2Pc", "timeoutMs"]
    words = ["isr_nodes", "kraft_version", "v3_and_below_topics", "enable_2pc", "timeout_ms"]
    assert [snake_case(name) for name in names] == words
