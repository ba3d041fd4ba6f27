import socket
import threading

import pytest

import tinybroker
from tests.support.plain import values
from tests.support.processes import free_ports
from tinybroker import ArgumentError, BrokerError, Cluster, TimedOutError
from tinybroker.client.session import parse_addresses


@pytest.fixture
def cluster():
    with Cluster(nodes=3) as cluster:
        cluster.create_topic("orders")
        yield cluster


@pytest.fixture
def client(cluster):
    with tinybroker.connect(cluster.bootstrap_servers) as client:
        yield client


def test_an_append_whose_response_is_lost_is_stored_once(cluster, client):
    lost = cluster.drop_response("Produce", times=2)
    assert [client.log("orders").append(value) for value in (b"a", b"b")] == [0, 1]
    assert (lost.hits, values(cluster, "orders")) == (2, [b"a", b"b"])


def test_an_append_after_one_that_timed_out_is_not_taken_for_its_retry(cluster):
    with tinybroker.connect(cluster.bootstrap_servers, timeout=1) as client:
        with cluster.drop_response("Produce", times=None), pytest.raises(TimedOutError):
            client.log("orders").append(b"a")
        assert client.log("orders").append(b"b") == 1
    assert values(cluster, "orders") == [b"a", b"b"]


@pytest.mark.parametrize("fault", ["kill", pytest.param("pause", marks=pytest.mark.slow)])
def test_a_client_follows_the_leader(cluster, client, fault):
    log = client.log("orders")
    log.append(b"a")
    getattr(cluster.leader("orders"), fault)()
    assert log.append(b"b") == 1
    assert [record.value for record in log.read(0)] == [b"a", b"b"]


def test_appends_go_on_after_the_log_lost_its_tail():
    with Cluster() as cluster, tinybroker.connect(cluster.bootstrap_servers) as client:
        log = client.log("orders")
        log.append(b"a")
        cluster.nodes[0].restart()
        log.append(b"lost")
        cluster.nodes[0].power_off()
        cluster.nodes[0].restart()
        assert log.append(b"b") == 1


def test_a_creation_whose_response_is_lost_is_not_reported_as_a_clash(cluster, client):
    lost = cluster.drop_response("CreateTopics")
    client.create_topic("new")
    assert (lost.hits, client.log("new").read(0)) == (1, [])


def test_a_lasting_retriable_error_is_named_when_the_time_is_up(cluster):
    cluster.fail("Produce", error="NOT_ENOUGH_REPLICAS", times=None)
    with (
        tinybroker.connect(cluster.bootstrap_servers, timeout=1) as client,
        pytest.raises(TimedOutError, match=r"append to .*'orders' within 1 s.*NOT_ENOUGH_REPLICAS"),
    ):
        client.log("orders").append(b"a")


def test_a_final_error_is_not_retried(cluster, client):
    fault = cluster.fail("Produce", error="TOPIC_AUTHORIZATION_FAILED", times=None)
    with pytest.raises(BrokerError) as refusal:
        client.log("orders").append(b"a")
    assert (refusal.value.code, fault.hits) == (29, 1)


def test_a_dead_bootstrap_address_is_passed_over(cluster):
    cluster.nodes[0].kill()
    with tinybroker.connect(cluster.bootstrap_servers) as client:
        assert client.log("orders").append(b"a") == 0


def test_an_unreachable_broker_is_named():
    (port,) = free_ports(1)
    with pytest.raises(TimedOutError, match=f"127.0.0.1:{port}: Connection refused"):
        tinybroker.connect(f"127.0.0.1:{port}", timeout=0.1)


def test_a_server_of_another_protocol_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with server.accept()[0] as connection:
                connection.recv(1024)
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        thread = threading.Thread(target=answer)
        thread.start()
        with pytest.raises(TimedOutError, match="does not speak Kafka's protocol"):
            tinybroker.connect(f"127.0.0.1:{server.getsockname()[1]}", timeout=1e-9)
        thread.join()


@pytest.mark.parametrize(
    "servers", ["localhost:", "localhost:99999", "", ",", "a:1 b:2", "ssl://", []]
)
def test_a_malformed_address_is_refused_at_once(servers):
    with pytest.raises(ArgumentError, match="is not HOST:PORT"):
        tinybroker.connect(servers)


@pytest.mark.parametrize(
    ("servers", "expected"),
    [
        ("plaintext://a:1/", "a:1"),
        ("SASL_SSL://a:1/path?b, INSIDE-2://b:2,,", "a:1,b:2"),
        ("a", "a:9092"),
        (":1", "localhost:1"),
        ("[::1]:1,[::1],::1", "[::1]:1,[::1]:9092,[::1]:9092"),
        (["a:1", "b:2,c"], "a:1,b:2,c:9092"),
    ],
)
def test_addresses_are_read_as_librdkafka_reads_them(servers, expected):
    assert ",".join(map(str, parse_addresses(servers))) == expected
