import itertools
import json
import random

import avro.schema
import jsonschema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType

from tests.support.schema_pairs import PAIRS, A, B, closed, field, proto3, record
from tinybroker.schemas import COMPATIBILITY_LEVELS, check_compatibility, parse
from tinybroker.schemas.json_schema import inclusion


def kinds(level, new, old):
    return [reason.split()[0] for reason in check_compatibility(level, new, [(1, old)])]


def from_json(schema_type, value, **references):
    return parse(schema_type, json.dumps(value), references)


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: f"{pair.schema_type}: {pair.name}")
def test_a_pair_gets_the_verdicts_of_its_format(pair):
    old, new = parse(pair.schema_type, pair.old), parse(pair.schema_type, pair.new)
    backward, forward = kinds("BACKWARD", new, old), kinds("FORWARD", new, old)
    assert pair.backward in (backward or [None])
    assert pair.forward in (forward or [None])
    assert kinds("FULL", new, old) == backward + forward
    for schema in (old, new):
        for form in ("canonical", "normalized"):
            again = parse(pair.schema_type, getattr(schema, form))
            assert getattr(again, form) == getattr(schema, form)
            assert kinds("FULL", again, schema) == []


def test_apache_avro_agrees_on_every_pair_of_the_table_s_schemas():
    texts = sorted({text for p in PAIRS if p.schema_type == "AVRO" for text in (p.old, p.new)})
    ours = {text: parse("AVRO", text) for text in texts}
    theirs = {text: avro.schema.parse(text) for text in texts}
    for reader, writer in itertools.product(texts, texts):
        result = ReaderWriterCompatibilityChecker().get_compatibility(
            theirs[reader], theirs[writer]
        )
        compatible = result.compatibility is SchemaCompatibilityType.compatible
        assert compatible == (not kinds("BACKWARD", ours[reader], ours[writer])), (reader, writer)


VALUES = [None, True, False, 0, 1, 2, 6, -1, 1.5, "", "a", "b", "abc"]
VALUES += [[], *([v] for v in VALUES), [1, 1], ["a", 1], [1, "a", 2]]
VALUES += [{}, *({k: v} for k in ("a", "b", "ax") for v in VALUES[:15]), {"a": 1, "b": "a"}]


def random_keyword(rng, depth):
    def inner():
        return random_json_schema(rng, depth + 1) if rng.random() < 0.8 else rng.random() < 0.5

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    plain = {
        "type": lambda: rng.sample(types, rng.randint(1, 3)),
        "enum": lambda: rng.sample(VALUES[3:], 3),
        "required": lambda: [rng.choice("ab")],
        "pattern": lambda: rng.choice(["^a", "b"]),
        "uniqueItems": lambda: rng.random() < 0.5,
    }
    numbers = "minimum exclusiveMaximum multipleOf minLength maxItems maxProperties"
    plain |= dict.fromkeys(numbers.split(), lambda: rng.randint(1, 2))
    nested = dict.fromkeys(["additionalProperties", "not", "contains", "propertyNames"], inner)
    nested |= dict.fromkeys(["anyOf", "allOf"], lambda: [inner(), inner()])
    nested["items"] = lambda: [inner()] if rng.random() < 0.5 else inner()
    nested["dependencies"] = lambda: {"a": ["b"] if rng.random() < 0.5 else inner()}
    nested["properties"] = lambda: {rng.choice("ab"): inner()}
    nested["patternProperties"] = lambda: {rng.choice(["^a", "x$"]): inner()}
    keyword, make = rng.choice([*(plain | (nested if depth < 2 else {})).items()])
    return keyword, make()


def random_json_schema(rng, depth=0):
    return dict(random_keyword(rng, depth) for _ in range(rng.randint(1, 3)))


def test_a_compatible_json_schema_allows_every_value_that_the_old_one_does():
    rng, accepted = random.Random(1), 0
    for _ in range(150):
        old = random_json_schema(rng)
        new = dict([*rng.sample([*old.items()], len(old) - 1), random_keyword(rng, 0)])
        assert kinds("FULL", from_json("JSON", old), from_json("JSON", old)) == [], old
        if not kinds("BACKWARD", from_json("JSON", new), from_json("JSON", old)):
            accepted += 1
            allowed = filter(jsonschema.Draft7Validator(old).is_valid, VALUES)
            assert all(map(jsonschema.Draft7Validator(new).is_valid, allowed)), (old, new)
    assert accepted > 10


def test_a_new_required_property_may_have_a_default_as_with_confluent():
    new = closed({"a": {"type": "string", "default": ""}}, required=["a"])
    assert kinds("BACKWARD", from_json("JSON", new), from_json("JSON", closed({}))) == []


@pytest.mark.parametrize("level", COMPATIBILITY_LEVELS)
def test_only_a_transitive_level_looks_past_the_latest_version(level):
    first, second, third = (
        from_json("AVRO", record(*fields))
        for fields in ([A], [{**A, "default": 0}, {**B, "default": ""}], [B])
    )
    reasons = check_compatibility(level, third, [(1, first), (4, second)])
    expected = {
        "BACKWARD_TRANSITIVE": ["/b:"],
        "FORWARD_TRANSITIVE": ["/a:"],
        "FULL_TRANSITIVE": ["/b:", "/a:"],
    }
    assert [reason.split()[2] for reason in reasons] == expected.get(level, [])
    assert all("version 1" in reason for reason in reasons)


def test_a_subject_changes_its_format_only_at_the_level_none():
    old, new = parse("AVRO", '"string"'), parse("JSON", "{}")
    assert kinds("BACKWARD", new, old) == ["SCHEMA_TYPE_CHANGED"]
    assert kinds("NONE", new, old) == []


@pytest.mark.parametrize(
    ("schema_type", "user", "inner", "types"),
    [
        (
            "AVRO",
            json.dumps(record(field("in", "In"))),
            json.dumps(record(field("a", "TYPE"), name="In")),
            ("int", "string"),
        ),
        (
            "PROTOBUF",
            proto3("In in = 1;", head='import "in";'),
            'syntax = "proto3"; message In { TYPE a = 1; }',
            ("int32", "string"),
        ),
        ("JSON", '{"items": {"$ref": "in"}}', '{"type": "TYPE"}', ("integer", "string")),
    ],
)
def test_a_change_inside_a_reference_counts(schema_type, user, inner, types):
    old, same, new = (
        parse(schema_type, user, {"in": parse(schema_type, inner.replace("TYPE", each))})
        for each in (types[0], *types)
    )
    assert kinds("FULL", same, old) == []
    assert len(kinds("FULL", new, old)) == 2


def test_reasons_and_work_are_bounded(monkeypatch):
    wide = from_json("AVRO", record(*(field(f"f{n}", "int") for n in range(100))))
    assert len(kinds("BACKWARD", wide, from_json("AVRO", record()))) == 20
    monkeypatch.setattr(inclusion, "MAX_COMPARISONS", 500)
    choices = {"allOf": [{"anyOf": [{"minimum": n}, {"maximum": n}]} for n in range(30)]}
    schema = from_json("JSON", choices)
    assert kinds("BACKWARD", schema, schema) == ["TOO_COMPLEX"]
