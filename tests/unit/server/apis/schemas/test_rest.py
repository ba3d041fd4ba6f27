import json
from urllib.parse import quote

import pytest

from tests.support.registry import Rest, avro, optional, referring
from tinybroker import Cluster
from tinybroker.coordinators.schemas import changes, reading
from tinybroker.schemas import MAX_REFERENCE_DEPTH
from tinybroker.server.apis.schemas import call

V1, V2, V3 = avro("id"), avro("id", optional("price")), avro("id", "price")
SUBJECT = "/subjects/orders-value"
VERSIONS = f"{SUBJECT}/versions"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(broker_config={"max.coordinator.bytes": 2 << 20}) as cluster:
        yield cluster


@pytest.fixture
def rest(cluster):
    cluster.reset()
    return Rest(cluster.schema_registry_url)


def test_a_schema_is_found_by_id_guid_version_and_text(rest):
    added = rest("POST", VERSIONS, {"schema": V1})
    found = rest("GET", f"/schemas/ids/{added['id']}")
    assert (json.loads(found["schema"]), found["schemaType"]) == (json.loads(V1), "AVRO")
    assert rest("GET", f"/schemas/guids/{added['guid']}") == found
    assert rest("GET", f"/schemas/guids/{added['guid']}/ids") == [
        {"context": ".", "id": added["id"]}
    ]
    version = found | added | {"subject": "orders-value", "deleted": False}
    for number in (1, "latest", -1):
        assert rest("GET", f"{VERSIONS}/{number}") == version
    assert rest("POST", SUBJECT, {"schema": json.dumps(json.loads(V1), indent=2)}) == version
    assert rest("GET", "/schemas") == [version]
    assert rest("GET", f"{VERSIONS}/1/schema") == json.loads(V1)
    assert rest("GET", f"/schemas/ids/{added['id']}/schema") == json.loads(V1)
    assert rest("GET", f"/schemas/ids/{added['id']}?fetchMaxId=True")["maxId"] == added["id"]


def test_one_schema_has_one_id_in_every_subject(rest):
    first = rest.register("orders-value", V1)
    odd = "google/ü ?.proto"
    assert rest.register("orders-value", V1) == rest.register(quote(odd, safe=""), V1) == first
    assert rest.register(":.:orders-value", V2) == first + 1
    assert rest("GET", VERSIONS) == [1, 2]
    assert rest("GET", f"/schemas/ids/{first}/subjects") == ["orders-value", odd]
    assert rest("GET", f"/schemas/ids/{first}/versions?offset=1") == [
        {"subject": odd, "version": 1}
    ]


def test_lists_are_filtered_and_paged(rest, monkeypatch):
    for subject in ("b1", "a", "b2", "b3"):
        rest.register(subject, V1)
    rest.register("a", V2)
    assert rest("GET", "/subjects") == ["a", "b1", "b2", "b3"]
    assert rest("GET", "/subjects?subjectPrefix=b&offset=1&limit=1") == ["b2"]
    assert rest("GET", "/subjects?subjectPrefix=:*:&offset=3&limit=-1") == ["b3"]
    assert [each["version"] for each in rest("GET", "/schemas?latestOnly=true&limit=2")] == [2, 1]
    monkeypatch.setattr(call, "MAX_LIST_BYTES", 300)
    assert "offset and limit" in rest.reply("GET", "/schemas").body["message"]
    assert len(rest("GET", "/schemas?limit=1")) == 1


@pytest.mark.parametrize(
    ("level", "accepted"),
    [
        ("NONE", "abcde"),
        ("BACKWARD", "abe"),
        ("BACKWARD_TRANSITIVE", "be"),
        ("FORWARD", "abde"),
        ("FORWARD_TRANSITIVE", "abd"),
        ("FULL", "abe"),
        ("FULL_TRANSITIVE", "b"),
    ],
)
def test_the_level_decides_which_versions_a_schema_is_checked_against(rest, level, accepted):
    rest("PUT", "/config", {"compatibility": "NONE"})
    rest.register("orders-value", avro("id", "old"))
    rest.register("orders-value", avro("id", optional("old"), "price"))
    rest("PUT", "/config/orders-value", {"compatibility": level.lower()})
    candidates = {
        "a": avro("id", optional("old"), "price", optional("new")),
        "b": avro("id", optional("old"), optional("price"), optional("new")),
        "c": avro({"name": "id", "type": "string"}),
        "d": avro("id", "old", "price", "new"),
        "e": avro("id", optional("price")),
    }
    path = f"/compatibility{VERSIONS}"
    verdicts = {k: rest("POST", path, {"schema": text}) for k, text in candidates.items()}
    assert "".join(k for k in verdicts if verdicts[k]["is_compatible"]) == accepted


def test_an_incompatible_schema_is_refused_with_its_reason(rest, cluster):
    latest = f"/compatibility{VERSIONS}/latest?verbose=true"
    assert rest("POST", latest, {"schema": V3}) == {"is_compatible": True, "messages": []}
    rest.register("orders-value", V1)
    (reason,) = rest("POST", latest, {"schema": V3})["messages"]
    refusal = rest.reply("POST", VERSIONS, {"schema": V3}).body
    assert refusal["error_code"] == 40901 and "price" in reason and reason in refusal["message"]
    assert rest("GET", VERSIONS) == [1]
    assert [r.errors for r in cluster.requests("SchemaRegistry") if r.errors] == [
        ("INCOMPATIBLE_SCHEMA",)
    ]
    assert "orders-value" in cluster._supervisor.history.activity.refused_schemas


def test_normalising_is_asked_for_or_configured(rest):
    spelt_out = avro({"name": "id", "type": "long", "b": 1, "a": 2})
    reordered = avro({"name": "id", "type": "long", "a": 2, "b": 1})
    first = rest("POST", f"{VERSIONS}?normalize=true", {"schema": spelt_out})["id"]
    assert rest("POST", f"{SUBJECT}?normalize=true", {"schema": reordered})["id"] == first
    assert rest("PUT", "/config", {"normalize": True}) == {"normalize": True}
    assert rest.register("other", spelt_out) == rest.register("other", reordered) == first


def test_metadata_is_part_of_a_schema_and_can_be_searched(rest):
    one = rest.register("orders-value", V1, metadata={"properties": {"team": "a"}})
    assert rest.register("orders-value", V1, metadata={"properties": {"team": "b"}}) != one
    found = rest("GET", f"{SUBJECT}/metadata?key=team&value=a")
    assert (found["id"], found["metadata"]) == (one, {"properties": {"team": "a"}})
    assert rest.error("GET", f"{SUBJECT}/metadata?key=team&value=c") == 40403


def test_a_version_is_deleted_softly_and_then_for_good(rest):
    rest.register("orders-value", V1)
    second = rest.register("orders-value", V2)
    assert rest.error("DELETE", f"{VERSIONS}/2?permanent=true") == 40407
    assert rest("DELETE", f"{VERSIONS}/latest") == 2
    assert rest.error("DELETE", f"{VERSIONS}/2") == 40406
    assert rest.error("GET", f"{VERSIONS}/2") == 40402
    assert rest.error("POST", SUBJECT, {"schema": V2}) == 40403
    assert rest("POST", f"{SUBJECT}?deleted=true", {"schema": V2})["deleted"]
    shown = [rest("GET", VERSIONS + q) for q in ("", "?deleted=true", "?deletedOnly=true")]
    assert shown == [[1], [1, 2], [2]]
    assert rest("GET", f"/schemas/ids/{second}")
    assert rest("DELETE", f"{VERSIONS}/2?permanent=true") == 2
    assert rest.error("GET", f"/schemas/ids/{second}") == 40403
    assert rest.register("orders-value", avro("id", optional("other"))) > second


def test_a_subject_is_deleted_softly_and_then_for_good(rest, monkeypatch):
    monkeypatch.setattr(changes, "_VERSIONS_PER_BATCH", 1)
    shared, own = rest.register("orders-value", V1), rest.register("orders-value", V2)
    rest.register("other", V1)
    rest("PUT", "/config/orders-value", {"compatibility": "FULL"})
    assert rest.error("DELETE", f"{SUBJECT}?permanent=true") == 40405
    assert rest("DELETE", SUBJECT) == [1, 2]
    assert (rest.error("DELETE", SUBJECT), rest.error("GET", VERSIONS)) == (40404, 40401)
    assert rest("GET", "/subjects") == ["other"]
    assert rest("GET", "/subjects?deletedOnly=true") == ["orders-value"]
    again = rest("POST", VERSIONS, {"schema": V2})
    assert (again["id"], again["version"]) == (own, 3)
    rest("DELETE", SUBJECT)
    assert rest("DELETE", f"{SUBJECT}?permanent=true") == [1, 2, 3]
    assert rest("GET", "/subjects?deleted=true") == ["other"]
    assert rest("GET", f"/schemas/ids/{shared}") and rest.error("GET", f"/schemas/ids/{own}")
    assert rest.error("GET", "/config/orders-value") == 40408


def test_what_is_referred_to_cannot_be_deleted(rest):
    rest.register("orders-value", V1)
    parcel = rest.register("parcel", referring("orders-value", -1))
    assert rest("GET", f"/schemas/ids/{parcel}")["references"][0]["version"] == 1
    assert rest("GET", f"{VERSIONS}/1/referencedby") == [parcel]
    assert rest.error("DELETE", SUBJECT) == rest.error("DELETE", f"{VERSIONS}/1") == 42206
    rest("DELETE", "/subjects/parcel")
    rest("DELETE", SUBJECT)
    assert rest.error("POST", "/subjects/box/versions", referring("orders-value")) == 42201
    assert rest.error("DELETE", f"{SUBJECT}?permanent=true") == 42206
    assert '"id"' in rest("GET", f"/schemas/ids/{parcel}?format=resolved")["schema"]
    rest("DELETE", "/subjects/parcel?permanent=true")
    assert rest("DELETE", f"{SUBJECT}?permanent=true") == [1]


def test_a_guid_covers_what_a_reference_leads_to(rest, cluster):
    guids = []
    for inner in (V1, V3, V1):
        cluster.reset()
        rest.register("orders-value", inner)
        guids.append(rest("POST", "/subjects/parcel/versions", referring("orders-value"))["guid"])
    assert guids[0] == guids[2] != guids[1]


def test_a_chain_of_references_has_a_limit(rest):
    rest.register("s0", avro("id", name="T0"))
    for n in range(MAX_REFERENCE_DEPTH):
        rest.register(f"s{n + 1}", referring(f"s{n}", 1, f"T{n}", f"T{n + 1}"))
    body = referring(f"s{MAX_REFERENCE_DEPTH}", 1, f"T{MAX_REFERENCE_DEPTH}")
    assert "chain of references" in rest.reply("POST", VERSIONS, body).body["message"]


def test_config_falls_back_from_the_subject_to_the_registry(rest):
    own = "/config/orders-value"
    assert rest("GET", "/config") == {"compatibilityLevel": "BACKWARD"}
    assert rest("PUT", "/config", {"compatibility": "FULL"}) == {"compatibility": "FULL"}
    assert rest.error("GET", own) == 40408
    assert rest("GET", f"{own}?defaultToGlobal=true") == {"compatibilityLevel": "FULL"}
    rest("PUT", own, {"compatibility": "NONE"})
    assert rest("GET", own) == rest("DELETE", own) == {"compatibilityLevel": "NONE"}
    assert rest.error("DELETE", own) == 40401
    assert rest("DELETE", "/config") == {"compatibilityLevel": "FULL"}
    assert rest("GET", "/config") == {"compatibilityLevel": "BACKWARD"}


def test_a_read_only_subject_takes_only_what_it_has(rest):
    first = rest.register("orders-value", V1)
    assert rest.error("GET", "/mode/orders-value") == 40409
    rest("PUT", "/mode", {"mode": "READONLY"})
    assert rest.register("orders-value", V1) == first
    assert rest.error("POST", VERSIONS, {"schema": V2}) == rest.error("DELETE", SUBJECT) == 42205
    assert rest.error("PUT", "/config", {"compatibility": "NONE"}) == 42205
    rest("PUT", "/mode/orders-value", {"mode": "READWRITE"})
    rest.register("orders-value", V2)
    rest("PUT", "/mode", {"mode": "READONLY_OVERRIDE"})
    assert rest.error("DELETE", SUBJECT) == 42205


def test_an_import_keeps_ids_versions_and_guids_and_takes_none_that_is_held(rest):
    held = rest.register("other", avro("x"))
    guid = "00000000-0000-0000-0000-000000000007"
    chosen = {"id": held + 100, "version": 5, "guid": guid}
    assert rest.error("POST", VERSIONS, {"schema": V1, **chosen}) == 42205
    assert rest.error("PUT", "/mode", {"mode": "IMPORT"}) == 42205
    rest("PUT", "/mode/orders-value", {"mode": "IMPORT"})
    assert rest("POST", VERSIONS, {"schema": V1, **chosen}) == chosen
    for clash in ({}, {"id": held}, {"id": held + 9, "guid": guid}, {"id": held + 9, "version": 5}):
        assert rest.error("POST", VERSIONS, {"schema": V3, **clash}) == 42205
    rest.register("orders-value", V3, id=held + 9, version=2)
    assert rest("GET", VERSIONS) == [2, 5]
    assert rest("GET", f"{VERSIONS}/latest")["guid"] == guid
    assert rest("DELETE", "/mode/orders-value") == {"mode": "IMPORT"}
    assert rest.register("orders-value", V2) == held + 101


def test_an_import_gives_a_deleted_id_only_to_the_schema_that_had_it(rest, cluster, tmp_path):
    gone = rest.register("orders-value", V1)
    rest("DELETE", SUBJECT)
    rest("DELETE", f"{SUBJECT}?permanent=true")
    rest("PUT", "/mode", {"mode": "IMPORT"})
    assert rest.error("POST", VERSIONS, {"schema": V3, "id": gone}) == 42205
    cluster.snapshot(tmp_path / "saved")
    cluster.reset()
    rest("PUT", "/mode", {"mode": "IMPORT"})
    assert rest.register("orders-value", V3, id=gone) == gone  # each test may import its own
    cluster.restore(tmp_path / "saved")
    assert rest.error("POST", VERSIONS, {"schema": V3, "id": gone}) == 42205
    assert rest.register("orders-value", V1, id=gone) == gone


def test_an_import_cannot_give_an_id_a_second_guid(rest):
    rest("PUT", "/mode", {"mode": "IMPORT"})
    first = rest("POST", VERSIONS, {"schema": V1, "id": 1})
    for path in (VERSIONS, "/subjects/other/versions"):
        assert rest.error("POST", path, {"schema": V1, "id": 1, "guid": "7" * 32}) == 42205
        assert rest("POST", path, {"schema": V1, **first}) == first


def test_reset_empties_the_registry_but_gives_no_id_again(rest, cluster):
    rest.register("orders-value", V1)
    last = rest.register("parcel", referring("orders-value"))
    rest("PUT", "/mode", {"mode": "READONLY"})
    cluster.reset()
    assert rest("GET", "/subjects?deleted=true") == []
    assert rest.error("GET", f"/schemas/ids/{last}") == 40403
    assert rest.register("orders-value", V3) == last + 1


REFUSED = {
    "no such subject": ("GET", "/subjects/nobody/versions/1", None, 40401),
    "no such version": ("GET", f"{VERSIONS}/7", None, 40402),
    "a filter by rule": ("GET", "/schemas?ruleType=ENCRYPT", None, 42210),
    "no such id": ("GET", "/schemas/ids/x", None, 40403),
    "no such guid": ("GET", "/schemas/guids/x", None, 40403),
    "version 0": ("GET", f"{VERSIONS}/0", None, 42202),
    "a version out of turn": ("POST", VERSIONS, {"schema": V2, "version": 9}, 42201),
    "no such level": ("PUT", "/config", {"compatibility": ["FULL"]}, 42203),
    "no level": ("PUT", "/config", {}, 42203),
    "no such mode": ("PUT", "/mode", {"mode": "FAST"}, 42204),
    "no such path": ("GET", "/nothing", None, 404),
    "no such method": ("PATCH", VERSIONS, None, 405),
    "not JSON": ("POST", VERSIONS, b"{", 400),
    "not UTF-8": ("POST", VERSIONS, b'{"schema": "\xff"}', 400),
    "a list": ("POST", VERSIONS, [], 400),
    "a deep body": ("POST", VERSIONS, b"[" * 200_000, 400),
    "a body of many values": ("POST", VERSIONS, {"schema": V1, "x": [[]] * 100_000}, 400),
    "a large body": ("POST", VERSIONS, b" " * ((2 << 20) + 1), 413),
    "no schema": ("POST", VERSIONS, {"schema": {"type": "long"}}, 42201),
    "no such type": ("POST", VERSIONS, {"schema": V1, "schemaType": ["XML"]}, 42201),
    "a bad id": ("POST", VERSIONS, {"schema": V1, "id": "1"}, 42201),
    "bad metadata": ("POST", VERSIONS, {"schema": V1, "metadata": {"tags": [[]]}}, 42201),
    "a bad reference": ("POST", VERSIONS, {"schema": V1, "references": [{"name": 1}]}, 42201),
    "a missing reference": ("POST", VERSIONS, referring("nobody"), 42201),
    "a large schema": ("POST", "/subjects/s/versions", {"schema": avro("x" * 1_000_000)}, 42209),
    "a bad flag": ("GET", "/subjects?deleted=perhaps", None, 400),
    "a bad limit": ("GET", "/subjects?limit=all", None, 400),
    "a bad path": ("GET", "/subjects/%ff/versions", None, 400),
    "a control character": ("GET", "/subjects/a%0Ab/versions", None, 42208),
    "a context": ("POST", "/subjects/:.test:a/versions", {"schema": V1}, 42208),
    "rules": ("POST", VERSIONS, {"schema": V1, "ruleSet": {"domainRules": [{}]}}, 42210),
    "an alias": ("PUT", "/config/a", {"alias": "b"}, 42205),
    "exporters": ("GET", "/exporters", None, 404),
    "associations": ("GET", "/associations/resources/-/orders", None, 404),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_call_is_refused_and_changes_nothing(rest, case):
    *request, code = REFUSED[case]
    rest.register("orders-value", V1)
    assert rest.error(*request) == code
    assert len(rest("GET", "/schemas?deleted=true")) == 1


def test_half_a_character_comes_back_as_it_was_sent(rest):
    added = rest.register("s", avro().replace("{", '{"doc":"\ud800",', 1))
    assert rest("GET", f"/schemas/ids/{added}/schema")["doc"] == "\ud800"


def test_a_schema_that_does_not_parse_is_refused_with_its_line(rest):
    reply = rest.reply("POST", VERSIONS, {"schema": '{\n"type":\n]'})
    assert reply.status == 422 and "line 3" in reply.body["message"]


def test_the_limits_on_what_is_kept_and_checked_are_named(rest, monkeypatch):
    large = [avro(letter * 900_000) for letter in "abc"]
    rest.register("a", large[0])
    rest.register("b", large[1])
    refusal = rest.reply("POST", VERSIONS, {"schema": large[2]}).body
    assert "max.coordinator.bytes" in refusal["message"]
    monkeypatch.setattr(reading, "MAX_CHECKED_LENGTH", 1000)
    assert rest.error("POST", "/subjects/a/versions", {"schema": V1}) == 42209
    monkeypatch.setattr(changes, "MAX_VERSIONS", 1)
    assert rest.error("POST", "/subjects/a/versions", {"schema": V1}) == 42205


def test_faults_hit_the_registry(rest, cluster):
    fault = cluster.fail("SchemaRegistry", error="STORE_ERROR", topic="orders")
    assert str(fault) == "fail SchemaRegistry on 'orders' with STORE_ERROR"
    rest.register("other", V1)
    assert rest.error("POST", VERSIONS, {"schema": V1}) == 50001
    assert rest("GET", "/subjects") == ["other"]
    cluster.drop_response("SchemaRegistry")
    with pytest.raises(ConnectionError):
        rest.register("orders-value", V1)
    with cluster.delay("SchemaRegistry", seconds=0.01) as delay:
        assert rest("GET", VERSIONS) == [1]
    assert delay.hits == 1
    with pytest.raises(ValueError, match="STORE_ERROR"):
        cluster.fail("SchemaRegistry", error="NOT_COORDINATOR")
