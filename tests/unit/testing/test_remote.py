"""The methods of a `Cluster` over HTTP, and `tinybroker fault`."""

import inspect
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import jsonschema
import pytest
from click.testing import CliRunner
from confluent_kafka import Producer

from tests.support.controls import Controls
from tests.support.waiting import wait_until
from tinybroker import Cluster, Node, TinybrokerError
from tinybroker.cli.root import root
from tinybroker.client import groups
from tinybroker.testing.remote.methods import remote_methods
from tinybroker.testing.remote.server import ControlServer
from tools import openapi

DOCUMENT = json.loads(openapi.PATH.read_text())
# A value for each argument that some method requires.
VALID = {
    "record": {"value": None},
    "topic": "t",
    "group": "g",
    "name": "new",
    "rows": ["a"],
    "count": 0,
    "kind": "java",
    "api": "Fetch",
    "error": "NOT_CONTROLLER",
    "seconds": 0,
    "by": 0,
    "node": 1,
    "node_id": 1,
    "value": "v",
    "offset": 0,
    "path": "/dev/null/file",
    "timeout": 0,
}


class CheckedControls(Controls):
    """Every call that succeeds, and its answer, must be as the OpenAPI file says."""

    def __call__(self, path, /, **arguments):
        answer = super().__call__(path, **arguments)
        template = "/".join("{id}" if part.isdigit() else part for part in path.split("/"))
        operation = DOCUMENT["paths"][template]["post"]
        conforms(answer, operation["responses"]["200"])
        if arguments:
            conforms(arguments, operation["requestBody"])
        return answer


def conforms(value, described):
    schema = described["content"]["application/json"]["schema"]
    jsonschema.Draft202012Validator(schema | {"components": DOCUMENT["components"]}).validate(value)


@pytest.fixture(scope="module")
def served():
    with (
        Cluster(nodes=3) as cluster,
        closing(ControlServer(lambda: cluster, crash_is_fatal=False)) as server,
    ):
        yield cluster, CheckedControls(server.url)


@pytest.fixture
def cluster(served):
    served[0].reset()
    served[0].create_topic("t")
    return served[0]


@pytest.fixture
def control(served, cluster):
    return served[1]


def produce(cluster, value):
    errors = []
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, "retry.backoff.ms": 5})
    producer.produce("t", value, on_delivery=lambda error, _: errors.append(error))
    producer.flush(60)
    assert errors == [None]


def test_the_openapi_file_is_in_step_with_the_methods(control):
    assert openapi.PATH.read_text() == openapi.render(), "run `python -m tools.openapi`"
    status, live = control.ask("/openapi.json", method="GET")
    assert (status, live) == (200, DOCUMENT | {"servers": [{"url": control.url}]})
    names = [each["post"]["operationId"] for each in DOCUMENT["paths"].values()]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(("owner", "prefix"), [(Cluster, ""), (Node, "/nodes/{id}")])
def test_every_method_has_a_route_with_all_its_required_arguments(owner, prefix):
    for name, function in inspect.getmembers(owner, inspect.isfunction):
        if not name.startswith("_") and name not in ("start", "close", "log"):
            parameters = inspect.signature(function).parameters
            left_out = remote_methods()[f"{prefix}/{name}"].python_only
            assert all(parameters[each].default is None for each in left_out)


def test_a_leader_is_killed_and_a_real_client_carries_on(cluster, control):
    leader = control("/leader", topic="t")
    assert (leader["id"], leader["running"]) == (cluster.leader("t").id, True)
    assert control(f"/nodes/{leader['id']}/kill") is None
    assert control(f"/nodes/{leader['id']}")["running"] is False
    produce(cluster, b"a")
    assert control("/leader", topic="t")["id"] != leader["id"]
    assert control("/heal") is control("/wait_until_healthy", timeout=60) is None
    assert [each["running"] for each in control("/nodes")] == [True] * 3
    assert control("/bootstrap_servers") == cluster.bootstrap_servers


def test_a_fault_on_requests_is_counted_listed_and_removed(cluster, control):
    fault = control("/fail", api="Produce", error="NOT_ENOUGH_REPLICAS", times=2)
    produce(cluster, b"a")
    assert control(f"/faults/{fault['id']}") == fault | {"hits": 2, "active": False}
    seen = control("/requests", api="Produce")
    assert [each["errors"] for each in seen] == [["NOT_ENOUGH_REPLICAS"]] * 2 + [[]]
    assert seen[0]["fault"]["id"] == fault["id"]
    endless = control("/drop_response", api="Produce", times=None)
    control(f"/faults/{endless['id']}/remove")
    produce(cluster, b"b")


def test_records_and_offsets_pass_as_json(cluster, control):
    rows = [{"id": "é"}, "text", {"$base64": "/wA="}, None]
    control("/send", topic="t", rows=rows, key={"$utf8": "k"}, headers=[["h", "1"], ["h", None]])
    assert control("/log/append", topic="t", value="last", key={"$base64": "/w=="}) == 4
    stored = cluster.records("t")
    assert [r.value for r in stored] == ['{"id":"é"}'.encode(), b"text", b"\xff\0", None, b"last"]
    assert (stored[0].key, stored[0].headers) == (b"k", (("h", b"1"), ("h", None)))
    found = control("/wait_for_records", topic="t", count=5)
    assert (found[2]["value_base64"], found[3]["value"]) == ("/wA=", None)
    assert control("/log/latest", topic="t", partition=0.0) == found[4]
    assert control("/committed", group="g") == []
    groups.commit(cluster._session, "g", {("t", 0): 3})
    assert control("/committed", group="g") == [{"topic": "t", "partition": 0, "offset": 3}]


def test_a_wait_holds_up_no_other_call_and_ends_with_its_client(control):
    def threads():
        return sum(each.name == "tinybroker-aio" for each in threading.enumerate())

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(control, "/wait_for_records", topic="t", count=1)
        wait_until(threads, "the wait")
        control("/send", topic="t", rows=["a"])
        assert len(waiting.result()) == 1
    wait_until(lambda: not threads(), "the calls to end")
    url, body = urlsplit(control.url), '{"topic": "t", "count": 2, "timeout": 9999}'
    with socket.create_connection((url.hostname, url.port)) as connection:
        head = (
            f"POST {url.path}/wait_for_records HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}"
        )
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_until(threads, "the second wait")
    wait_until(lambda: not threads(), "it to be cancelled")


def test_each_error_has_its_status_and_names_its_cause(control):
    for path, body, status, words in [
        ("/leder", {}, 404, "Did you mean /leader?"),
        ("/close", {}, 404, "no control /close"),
        ("/_inject", {}, 404, "no control"),
        ("/nodes/9/kill", {}, 404, "the nodes are 1, 2, 3"),
        ("/faults/x/remove", {}, 404, "no fault x"),
        ("/leader", {"topic": "absent"}, 404, "'absent' does not exist"),
        ("/leader", b"{", 400, "cannot be read"),
        ("/leader", b"[" * 100_000, 400, "cannot be read"),
        ("/leader", b"\xff", 400, "cannot be read"),
        ("/leader", ["t"], 400, "must be a JSON object"),
        ("/leader?topic=t", {}, 400, "not in the URL"),
        ("/leader", {}, 400, "topic is missing"),
        ("/leader", {"topics": "t"}, 400, "it takes topic, partition"),
        ("/leader", {"topic": "\ud800"}, 400, "surrogate"),
        ("/leader", {"topic": "t", "partition": True}, 400, "must be an integer, not true"),
        ("/advance_clock", b'{"by": NaN}', 400, "cannot be read"),
        ("/send", {"topic": "t", "rows": ["a", 1]}, 400, "rows[1] must be an object or"),
        ("/send", {"topic": "t", "rows": [{"$base64": "?"}]}, 400, "cannot be read"),
        ("/wait_for_records", {"where": "x"}, 400, "takes a Python object"),
        ("/fail", {"api": "produce", "error": "X"}, 400, "no error 'X'"),
        ("/create_topic", {"name": "t"}, 409, "already exists"),
        ("/create_topic", {"name": "u", "replication_factor": 9}, 422, "REPLICATION_FACTOR"),
        ("/wait_for_records", {"topic": "t", "count": 1, "timeout": 0}, 504, "waited 0 s"),
    ]:
        found, answer = control.ask(path, body)
        assert (found, words in answer["message"]) == (status, True), (path, answer)
        conforms(answer, DOCUMENT["components"]["responses"]["Error"])
    assert control.ask("/heal", method="GET")[0] == 405


def test_nothing_is_done_or_told_without_the_secret(cluster, control):
    address = control.url.rpartition("/")[0]
    for url in (address, control.url[:-1], f"{control.url}0"):
        assert Controls(url).ask("/nodes/1/kill")[0] == 403
        assert Controls(url).ask("/openapi.json", method="GET")[0] == 403
    assert address.startswith("http://127.0.0.1:") and cluster.node(1).running


def calls_with_one_wrong_argument(wrong_values):
    for path, method in remote_methods().items():
        valid = {
            k: VALID[k] for k, each in method.arguments.items() if each.required or k == "timeout"
        }
        for name in method.arguments:
            for wrong in wrong_values:
                if not (name == "timeout" and isinstance(wrong, int | float) and wrong > 0):
                    yield path, method, valid | {name: wrong}


def test_no_wrong_argument_is_an_internal_error_over_http(control):
    wrong_values = [None, -1, 10**400, "x" * 40_000, [[]], {"a": {}}, {"$utf8": "x"}]
    failures = [
        (path, str(arguments)[:200], status)
        for path, _, arguments in calls_with_one_wrong_argument(wrong_values)
        if (status := control.ask(path, arguments)[0]) == 500
    ]
    assert failures == []


def test_a_wrong_argument_raises_only_our_errors_in_python(cluster):
    failures = []
    for _, method, given in calls_with_one_wrong_argument([b"x", 1.5, object(), [1], "\ud800"]):
        target = cluster
        try:
            if method.owner is not Cluster:
                target = cluster.log(given.pop("topic"), partition=given.pop("partition", 0))
            getattr(target, method.name)(**given)
        except TinybrokerError:
            pass
        except Exception as error:
            failures.append((method.name, given, error))
    assert not failures, "\n".join(map(ascii, failures))
    cluster.heal()  # none has left behind what would break the next call


@pytest.fixture
def fault(control):
    def invoke(*words, status=0, url=control.url):
        env = {"TINYBROKER_CONTROL_URL": url}
        result = CliRunner().invoke(root, ["fault", *words], env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return (result.stderr if status else result.stdout).strip()

    return invoke


def test_the_fault_command_calls_the_same_methods(cluster, fault):
    leader = fault("leader", "t")
    assert fault("power-off", leader) == ""
    assert not cluster.node(int(leader)).running
    assert fault("kill", leader, "--json") == "null"
    fault("heal")
    fault("isolate", "2")
    assert "isolated" in repr(cluster.node(2))
    fault("reconnect", "2")
    number = fault("fail", "Fetch", "--error", "NOT_CONTROLLER", "--topic", "7", "--times", "null")
    assert json.loads(fault("show", number))["description"].startswith("fail Fetch on '7' with")
    fault("remove", number)
    settings = ["--config", "cleanup.policy=compact", "--config", "retention.ms=5"]
    fault("create-topic", "null", "--partitions", "2", *settings)
    fault("compact", "null")
    assert [line.split()[0] for line in fault("nodes").splitlines()] == ["ID", "1", "2", "3"]


def test_the_fault_command_names_what_is_wrong(fault, control, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "the nodes are 1, 2, 3" in fault("kill", "9", status=1)
    assert "must be a number" in fault("advance-clock", "soon", status=2)
    assert "TINYBROKER_CONTROL_URL" in fault("heal", url=None, status=1)
    assert "http://HOST:PORT/SECRET" in fault("heal", url="localhost:9092", status=1)
    assert "secret" in fault("heal", url=control.url[:-1], status=1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/hidden"
        assert "refused" in (line := fault("heal", url=url, status=1)) and "hidden" not in line
