import base64
import builtins
import importlib
import json
import pickle
import socket
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.support.processes import run
from tests.support.schema_pairs import field, record
from tinybroker import schemas
from tinybroker.schemas import InvalidSchemaError, parse

RECORD = '{"type": "record", "name": "R",\n"fields": [\n{"name": "a", "type": "int"},\n%s]}'
MESSAGE = 'syntax = "proto3";\nmessage M {\n  int32 a = 1;\n  %s\n}'
OBJECT = '{\n"properties": {\n"a": {},\n"b": %s}}'
ERRORS_ON_LINE_4 = [
    ("AVRO", RECORD % '{"name": "b" "type": "int"}', "not JSON"),
    ("AVRO", RECORD % '{"name": "b", "type": "lng"}', "'lng' is not defined"),
    ("AVRO", RECORD % '{"name": "a", "type": "int"}', "'a' appears twice"),
    ("AVRO", RECORD % '{"name": "b-c", "type": "int"}', "not a valid name"),
    ("AVRO", RECORD % '{"name": "b"}', '"type" is missing'),
    ("AVRO", RECORD % '{"name": "b", "type": "array"}', "'array' is not defined"),
    ("AVRO", RECORD % '{"name": "b", "type": "string", "default": null}', "does not fit"),
    ("AVRO", RECORD % '{"name": "b", "type": "double", "default": NaN}', "not a finite number"),
    ("AVRO", RECORD % '{"name": "b", "type": ["int", "int"]}', "appears twice"),
    ("AVRO", RECORD % '{"name": "b", "type": [["int"]]}', "cannot hold a union"),
    ("AVRO", RECORD % json.dumps(field("b", record())), "defined twice"),
    ("AVRO", RECORD % ("[" * 200), "over 100 levels"),
    ("PROTOBUF", MESSAGE % "string b = 2", "expected ';'"),
    ("PROTOBUF", MESSAGE % "Strng b = 2;", "'Strng' is not defined"),
    ("PROTOBUF", MESSAGE % "string b = 1;", "'a' already has the number 1"),
    ("PROTOBUF", MESSAGE % "string a = 2;", "already defined on line 3"),
    ("PROTOBUF", MESSAGE % "string b = 0;", "from 1 to 536870911"),
    ("PROTOBUF", MESSAGE % "string b = 19000;", "19000 to 19999"),
    ("PROTOBUF", MESSAGE % "string b = 5; reserved 9, 4 to 6;", "is reserved"),
    ("PROTOBUF", MESSAGE % "required string b = 2;", "cannot be required in proto3"),
    ("PROTOBUF", MESSAGE % "enum E { X = 1; }", "the first is 0"),
    ("PROTOBUF", MESSAGE % "map<float, string> b = 2;", "a map's key"),
    ("PROTOBUF", MESSAGE % "map<string, Nothing> b = 2;", "'Nothing' is not defined"),
    ("PROTOBUF", MESSAGE % "string b = 2 [depricated = true];", "depricated"),
    ("PROTOBUF", MESSAGE % "string b_c = 2; string bC = 3;", "bC"),
    ("PROTOBUF", MESSAGE % "/* open", "a comment is not closed"),
    ("PROTOBUF", MESSAGE % ("message N {" * 200), "over 100 levels"),
    ("PROTOBUF", 'syntax = "proto3";\n\n\nimport "other.proto";', "not among the references"),
    ("AVRO", '{\n\n\n"type": "object"}', "this is a JSON Schema"),
    ("JSON", '{\n\n\n"type": "record"}', "this is Avro"),
    ("JSON", OBJECT % "{,}", "not JSON"),
    ("JSON", OBJECT % '{"type": "text"}', "#/properties/b/type"),
    ("JSON", OBJECT % '{"required": true}', "not of type 'array'"),
    ("JSON", OBJECT % '{"$ref": "#/definitions/b"}', "is no schema here"),
    ("JSON", '{"$ref": "#/$defs/a",\n"$defs": {\n"a":\n{"type": 3}}}', "#/$defs/a/type"),
    ("JSON", OBJECT % ('{"not":' * 200), "over 100 levels"),
]


@pytest.mark.parametrize(("schema_type", "text", "problem"), ERRORS_ON_LINE_4)
def test_an_error_names_its_line(schema_type, text, problem):
    with pytest.raises(InvalidSchemaError) as raised:
        parse(schema_type, text)
    assert str(raised.value).startswith("line 4: ")
    assert problem in str(raised.value)


@pytest.mark.parametrize(
    ("schema_type", "text"),
    [
        ("AVRO", '{"type": "array", "items":' * 100 + '"int"' + "}" * 100),
        ("PROTOBUF", "message M {" * 50 + "}" * 50),
        ("JSON", '{"items":' * 99 + "{}" + "}" * 99),
    ],
    ids=schemas.SCHEMA_TYPES,
)
def test_deep_nesting_within_the_limit_works(schema_type, text):
    old, new = parse(schema_type, text), parse(schema_type, text)
    assert schemas.check_compatibility("FULL", new, [(1, old)]) == []


def test_length_and_references_have_limits():
    with pytest.raises(InvalidSchemaError, match="characters long"):
        parse("JSON", " " * schemas.MAX_SCHEMA_LENGTH + "{}")
    leaf = schema = parse("AVRO", '"int"')
    for _ in range(schemas.MAX_REFERENCE_DEPTH):
        schema = parse("AVRO", '"int"', {"next": schema})
    with pytest.raises(InvalidSchemaError, match="chain of references is over 32"):
        parse("AVRO", '"int"', {"next": schema})
    with pytest.raises(InvalidSchemaError, match="over 1000 others"):
        parse("AVRO", '"int"', dict.fromkeys(map(str, range(1001)), leaf))
    with pytest.raises(InvalidSchemaError, match="is AVRO, not JSON"):
        parse("JSON", "{}", {"leaf": leaf})


def test_a_ref_or_an_import_opens_no_file_and_no_url(tmp_path, monkeypatch):
    (tmp_path / "a.json").write_text("{}")
    (tmp_path / "a.proto").write_text('syntax = "proto3";')
    monkeypatch.chdir(tmp_path)
    parse("JSON", "{}"), parse("PROTOBUF", "message M {}")  # the libraries are loaded
    opened, real_open = [], builtins.open
    with socket.create_server(("127.0.0.1", 0)) as server, monkeypatch.context() as patch:
        patch.setattr(builtins, "open", lambda *a, **k: opened.append(a) or real_open(*a, **k))
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.json"
        for target in ("a.json", (tmp_path / "a.json").as_uri(), url):
            with pytest.raises(InvalidSchemaError, match="no schema here"):
                parse("JSON", json.dumps({"$ref": target}))
        parse("JSON", json.dumps({"$schema": url, "$id": url})).encode(1)
        for target in ("a.proto", tmp_path / "a.proto", url):
            with pytest.raises(InvalidSchemaError, match="not among the references"):
                parse("PROTOBUF", f'import "{target}";')
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert opened == []


def test_libraries_load_on_first_use_and_a_missing_one_says_what_to_install():
    program = """
import sys
from tinybroker import schemas
libraries = ("fastavro", "google.protobuf", "jsonschema")
assert not any(name in sys.modules for name in libraries)
sys.modules.update(dict.fromkeys(libraries))
for name in schemas.SCHEMA_TYPES:
    try:
        schemas.parse(name, "{}")
    except schemas.MissingLibraryError as error:
        print(error)
"""
    printed = run([sys.executable, "-c", program]).stdout
    assert printed.count("pip install '.[registry]'") == 3


def test_avro_is_stored_as_java_writes_it_and_normalising_sorts_properties():
    text = """// A comment, as Java allows.
    {"fields": [{"z": 1, "y": 2, "default": "//", "type": {"type": "string"}, "name": "s"},
                {"name": "r", "type": ["null", "shop.R"]}], "name": "shop.R", "type": "record"}"""
    schema = parse("AVRO", text)
    assert schema.canonical == (
        '{"type":"record","name":"R","namespace":"shop","fields":[{"name":"s","type":"string",'
        '"default":"//","z":1,"y":2},{"name":"r","type":["null","R"]}]}'
    )
    assert schema.normalized == schema.canonical.replace('"z":1,"y":2', '"y":2,"z":1').replace(
        '"null","R"', '"null","shop.R"'
    )


def test_an_avro_reference_stays_a_name_until_it_is_resolved():
    inner = record(field("a", "int"), name="In")
    text = json.dumps(record(field("x", "In"), field("y", "In")))
    schema = pickle.loads(
        pickle.dumps(parse("AVRO", text, {"In": parse("AVRO", json.dumps(inner))}))
    )
    assert json.loads(schema.canonical) == json.loads(text)
    assert json.loads(schema.formatted("resolved")) == record(field("x", inner), field("y", "In"))


def test_a_json_reference_is_found_by_its_name_or_id_from_any_base():
    leaf = parse("JSON", '{"$id": "urn:leaf", "definitions": {"n": {"type": "integer"}}}')
    middle = parse("JSON", '{"items": {"$ref": "../c.json#/definitions/n"}}', {"../c.json": leaf})
    properties = {"a": {"$ref": "sub/b.json"}, "b": {"$ref": "urn:leaf#/definitions/n"}}
    text = json.dumps({"$id": "https://shop.example/x/a.json", "properties": properties})
    schema = parse("JSON", text, {"sub/b.json": middle})
    assert schema.encode({"a": [1], "b": 2}) == b'{"a":[1],"b":2}'
    with pytest.raises(ValueError, match="at /a/0: 'x' is not of type 'integer'"):
        schema.encode({"a": ["x"]})


def compiled(name, as_text):
    """A file that Google ships both as text and as protoc compiled it, with its imports."""
    module = importlib.import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
    imports = [each.name for each in module.DESCRIPTOR.dependencies]
    references = {n: compiled(n, as_text) for n in imports if not n.startswith("google/protobuf")}
    if as_text:
        text = Path(module.__file__).with_name(Path(name).name).read_text()
    else:
        text = base64.b64encode(module.DESCRIPTOR.serialized_pb).decode()
    return parse("PROTOBUF", text, references)


@pytest.mark.parametrize(
    "name", ["api/metric", "api/resource", "rpc/error_details", "cloud/location/locations"]
)
def test_a_text_and_what_protoc_compiles_from_it_are_one_schema(name):
    from_text, from_descriptor = (compiled(f"google/{name}.proto", each) for each in (True, False))
    assert from_text.canonical == from_descriptor.canonical
    module = importlib.import_module(f"google.{name.replace('/', '.')}_pb2")
    ours = FileDescriptorProto.FromString(base64.b64decode(from_text.formatted("serialized")))
    theirs = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    assert (ours.message_type, ours.service) == (theirs.message_type, theirs.service)


def test_protobuf_is_normalised_without_moving_a_message():
    text = """syntax = "proto3"; import "google/type/date.proto"; import "confluent/meta.proto";
    message M {
      map<string, int32> m = 9;  // its entry is the first nested message
      message In {}
      optional google.type.Date d = 2 [(confluent.field_meta).tags = "PII", (unknown) = {a: 1}];
    }"""
    assert parse("PROTOBUF", text).normalized == (
        'syntax = "proto3";\n\n'
        'import "confluent/meta.proto";\nimport "google/type/date.proto";\n\n'
        "message M {\n"
        '  optional .google.type.Date d = 2 [(confluent.field_meta) = { tags: "PII" },'
        " (unknown) = { a: 1 }];\n"
        "  map<string, int32> m = 9;\n"
        "  message In {}\n"
        "}\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        r"""message M { optional string s = 1 [default = "é\n\""]; extensions 10 to max;
            optional bytes b = 2 [default = "\xff"]; optional E e = 3 [default = Y];
            optional double d = 4 [default = -inf]; optional sint64 n = 5 [default = -0x10];
            repeated int32 r = 6 [packed = true, json_name = "R"]; reserved "z"; }
            enum E { option allow_alias = true; X = -1; Y = -1; reserved 5 to max; }
            extend M { optional bool x = 10; }""",
        """edition = "2023"; option features.field_presence = IMPLICIT;
           message M { reserved z; int32 a = 1 [features.field_presence = EXPLICIT]; }""",
    ],
    ids=["proto2", "editions"],
)
def test_every_form_of_a_protobuf_schema_parses_to_the_same_descriptor(text):
    schema = parse("PROTOBUF", text)
    serialized = schema.formatted("serialized")
    for form in (schema.canonical, serialized):
        assert parse("PROTOBUF", form).formatted("serialized") == serialized
