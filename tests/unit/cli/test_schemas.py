"""`schemas`, `produce --value-schema` and `consume --decode`."""

import json

import pytest
from click.testing import CliRunner

from tests.support.processes import free_ports
from tests.support.registry import Rest, avro, optional, referring
from tinybroker import Cluster
from tinybroker.cli.root import root

FILES = {
    "v1.avsc": "\ufeff" + avro("id") + "\r\n",
    "v2.avsc": avro("id", optional("n")),
    "breaking.avsc": avro("id", "n"),
    "parcel.avsc": referring("")["schema"],
    "order.proto": 'syntax = "proto3";\nmessage Order { int64 id = 1; }',
    "order.json": '{"properties": {"id": {"type": "integer"}}}',
    "broken.proto": 'syntax = "proto3";\nmessage Order { Long id = 1; }',
    "order.txt": avro("id"),
}


@pytest.fixture
def cli(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "wide.avsc").write_text(avro("id"), encoding="utf-16")

    def invoke(line, stdin="", status=0, at=cluster):
        arguments = [*line.split(), "--bootstrap", at.bootstrap_servers]
        result = CliRunner().invoke(root, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def test_a_subject_is_registered_checked_listed_and_deleted(cli):
    def as_json(line, status=0):
        return json.loads(cli(f"schemas {line} --json", status=status).stdout)

    assert cli("schemas check a/b v1.avsc").stdout == "v1.avsc is compatible with a/b\n"
    first = as_json("register a/b v1.avsc")["id"]
    (reason,) = as_json("check a/b breaking.avsc", status=1)["reasons"]
    assert reason in cli("schemas register a/b breaking.avsc", status=1).stderr
    assert (
        cli("schemas register a/b v2.avsc").stdout == f"Version 2 of a/b has the id {first + 1}\n"
    )
    assert cli("schemas list").stdout.split()[4:] == ["a/b", "2", str(first + 1), "AVRO"]
    assert [each["version"] for each in as_json("list a/b")] == [1, 2]
    assert json.loads(cli("schemas get a/b").stdout) == json.loads(FILES["v2.avsc"])
    assert cli(f"schemas get --id {first}").stdout == cli("schemas get a/b --version 1").stdout
    assert as_json("delete a/b --version 2")["versions"] == [2]
    cli(f"schemas get --id {first + 1}")
    assert as_json("delete a/b --permanent")["versions"] == [1, 2]
    assert "40403" in cli(f"schemas get --id {first}", status=1).stderr


@pytest.mark.parametrize("file", ["v1.avsc", "order.proto", "order.json"])
def test_lines_of_json_are_produced_and_decoded(cli, cluster, file):
    cli(f"produce t --value-schema {file} --key-separator =", 'a={"id": 1}\n\nb=null\nc={"id": 22}')
    assert cluster.records("t")[0].value[0] == 0
    assert cli("consume t --decode").stdout == '{"id":1}\nnull\n{"id":22}\n'
    assert cli('consume t --decode --grep "id":22 --key-separator =').stdout == 'c={"id":22}\n'
    envelope = json.loads(cli("consume t --decode --json --max 1").stdout)
    assert (envelope["key"], envelope["value"]) == ("a", {"id": 1})


def test_a_record_that_cannot_be_decoded_is_named_and_the_rest_are_shown(cli, cluster):
    cli("schemas register orders v1.avsc")
    cli("produce t --value-schema parcel.avsc --reference Order=orders", '{"inner": {"id": 1}}')
    good = cluster.records("t")[0].value
    cluster.send("t", [b"plain", good[:-1], b"\0\x7f\0\0\0", b"\0\xff\xff\xff\xff"])
    cluster.send("t", [good], key=good)
    result = cli("consume t --decode --key-separator =", status=1)
    assert result.stdout == '={"inner":{"id":1}}\n{"inner":{"id":1}}={"inner":{"id":1}}\n'
    assert [line.split()[2] for line in result.stderr.splitlines()] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    ("line", "stdin", "message"),
    [
        ("produce t --value-schema v1.avsc", '{"id": 1}\n{"id": "x"}', "line 2 does not fit"),
        ("produce t --value-schema v1.avsc", '{"id": 1}\n{id}', "records written: 1"),
        ("produce t --value-schema broken.proto", "", "no valid PROTOBUF schema: line 2"),
        ("schemas register s broken.proto", "", "line 2"),
        ("schemas check s broken.proto", "", "line 2"),
        ("schemas register s missing.avsc", "", "cannot read 'missing.avsc'"),
        ("schemas register s wide.avsc", "", "is not UTF-8"),
        ("schemas register s order.txt", "", "give --schema-type"),
        ("schemas get s", "", "40401"),
        ("schemas list --schema-registry ftp://a:secret@127.0.0.1", "", "URL is http[s]://"),
    ],
)
def test_bad_input_is_named(cli, line, stdin, message):
    assert message in cli(line, stdin, status=1).stderr


@pytest.mark.slow
def test_another_registry_serves_a_cluster_that_has_none(cli, cluster):
    other = f"--schema-registry {cluster.schema_registry_url}"
    with Cluster(broker_config={"http.enable": False}) as bare:
        assert "serves no schema registry" in cli("schemas list", status=1, at=bare).stderr
        cli(f"produce t --value-schema order.txt --schema-type avro {other}", '{"id": 1}', at=bare)
        assert cli(f"consume t --decode {other}", at=bare).stdout == '{"id":1}\n'
    assert Rest(cluster.schema_registry_url)("GET", "/subjects") == ["t-value"]


@pytest.mark.slow
def test_a_url_carries_a_password_and_no_error_shows_it(cli):
    with Cluster(users={"ann": "p@ss"}) as secured:
        address = secured.nodes[0].address
        cli(f"schemas register s v1.avsc --schema-registry http://ann:p%40ss@{address}")
        wrong = cli(f"schemas list --schema-registry http://ann:secret@{address}", status=1).stderr
    url = f"http://ann:secret@127.0.0.1:{free_ports(1)[0]}"
    absent = cli(f"schemas list --timeout 0.05 --schema-registry {url}", status=1).stderr
    assert ("(401" in wrong, "refused" in absent, "secret" in wrong + absent) == (True, True, False)
