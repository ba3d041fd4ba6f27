"""The console as its page calls it, a browser to open it in, and data to show."""

import base64
import json
import shutil
import urllib.request

from confluent_kafka import Producer

from tests.support.registry import Rest, avro, optional

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
PROTOBUF = 'syntax = "proto3";\nmessage Payment {\n  string card = 1;\n  int32 cents = 2;\n}\n'
_OFFLINE = ("background-networking", "component-update", "sync", "quic", "gpu")


def launch_chromium(playwright):
    flags = ["--no-first-run", *(f"--disable-{each}" for each in _OFFLINE)]
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


def url_on(node):
    return f"http://{node.address}/console/"


class ConsoleApi:
    """`api(name, **given)` is the result of a call, and `api.error(...)` its refusal."""

    def __init__(self, url, user=None, password=None, tls=None):
        self._url, self._headers = url, {"Content-Type": "application/json"}
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        self._opener = urllib.request.build_opener(*handlers)
        if user is not None:
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {token}"

    def answer(self, route, /, **given):
        url, body = f"{self._url}api/{route}", json.dumps(given).encode()
        with self._opener.open(urllib.request.Request(url, body, self._headers), timeout=60) as got:
            return json.load(got)

    def __call__(self, route, /, **given):
        answer = self.answer(route, **given)
        assert "result" in answer, answer
        return answer["result"]

    def error(self, route, /, **given):
        return self.answer(route, **given)["error"]

    def browse(self, topic, origin="oldest", **given):
        """Every record, by as many steps as it takes."""
        found, unread = [], None
        while unread != []:
            step = self("records", topic=topic, unread=unread, **{"from": origin}, **given)
            found, unread = found + step["records"], step["unread"]
        return found


def begin_transaction(cluster, name, topic, value):
    producer = Producer(cluster.client_config("confluent-kafka") | {"transactional.id": name})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, value, partition=0)
    producer.flush()
    return producer


def fill_orders(cluster):
    """One record of each kind in "orders". Returns the producer of the one that is pending."""
    cluster.create_topic("orders", partitions=2)
    log = cluster.log("orders")
    order = b'{"id":12345678901234567890,"items":[{"sku":"A-17","qty":2}],"paid":true}'
    log.append(order, key=b"order-1", headers={"trace": b"abc123", "source": b"web"})
    log.append(b"plain words", key=b"order-2")
    log.append(bytes(range(200, 240)), key=b"order-3")
    log.append(None, key=b"order-4")
    cluster.send("orders", [{"id": 5}], key=lambda _: "order-5", schema=avro("id"))
    cluster.send(
        "payments", [{"card": "visa", "cents": 7}], schema=PROTOBUF, schema_type="PROTOBUF"
    )
    Rest(cluster.schema_registry_url).register("orders-value", avro("id", optional("total")))
    begin_transaction(cluster, "refunds", "orders", b"never happened").abort_transaction()
    return begin_transaction(cluster, "checkout", "orders", b"undecided")
