"""What clients on each side of Docker's network are told, and what is logged."""

from types import SimpleNamespace

import pytest

from tinybroker.config.address import Address
from tinybroker.container.addresses import ContainerAddressAdvisor, ContainerNetwork

OWN, GATEWAY, NEIGHBOUR, FAR = "172.17.0.2", "172.17.0.1", "172.17.0.3", "192.168.65.1"
LINUX = {
    "proc/net/route": (
        "Iface Destination Gateway Flags RefCnt Use Metric Mask\n"
        "eth0 00000000 010011AC 0003 0 0 0 00000000\n"
        "eth0 000011AC 00000000 0001 0 0 0 0000FFFF\n"
    ),
    "proc/sys/kernel/osrelease": "6.8.0-generic\n",
    "proc/self/uid_map": "   0   0 4294967295\n",
}
DESKTOP = LINUX | {"proc/sys/kernel/osrelease": "6.10.14-linuxkit\n"}
ROOTLESS = LINUX | {"proc/self/uid_map": "0 1000 1\n1 100000 65536\n"}


def advisor_on(files, root):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return ContainerAddressAdvisor(ContainerNetwork.observe(str(root)))


def tell(advisor, client, advertised=None, nodes=1):
    image = SimpleNamespace(brokers=dict.fromkeys(range(nodes)))
    call = SimpleNamespace(
        client_host=client,
        local_address=Address(OWN, 9092),
        listener="OUT",
    )
    metadata = SimpleNamespace(node_id=1, image=image)
    return advisor(call, metadata, 1, Address(advertised or OWN, 9092), advertised is not None).host


@pytest.mark.parametrize(
    ("files", "client", "advertised", "told", "advice"),
    [
        (LINUX, GATEWAY, None, OWN, None),
        (LINUX, NEIGHBOUR, None, OWN, None),
        (LINUX, "", None, OWN, None),
        (LINUX, FAR, None, OWN, "OUT://NAME_OF_THE_HOST:PUBLISHED_PORT"),
        (DESKTOP, GATEWAY, None, "localhost", "If that is not the published port"),
        (DESKTOP, FAR, None, "localhost", "If that is not the published port"),
        (DESKTOP, NEIGHBOUR, None, OWN, None),
        (ROOTLESS, OWN, None, "localhost", "If that is not the published port"),
        (LINUX, GATEWAY, "localhost", "localhost", None),
        (LINUX, "::1", "localhost", "localhost", None),
        (LINUX, NEIGHBOUR, "localhost", "localhost", "That is its own container"),
        (LINUX, FAR, "127.0.0.1", "127.0.0.1", "OUT://NAME_OF_THE_HOST:PUBLISHED_PORT"),
        (LINUX, GATEWAY, "kafka", "kafka", "OUT://localhost:PUBLISHED_PORT"),
        (LINUX, NEIGHBOUR, "kafka", "kafka", None),
        (LINUX, GATEWAY, "kafka.example", "kafka.example", None),
    ],
)
def test_a_client_is_told_what_works_or_the_log_says_once_what_to_change(
    tmp_path, caplog, files, client, advertised, told, advice
):
    advisor = advisor_on(files, tmp_path)
    assert [tell(advisor, client, advertised) for _ in range(2)] == [told] * 2
    assert [advice in message for message in caplog.messages] == ([True] if advice else [])


def test_several_nodes_are_not_all_given_as_localhost(tmp_path, caplog):
    assert tell(advisor_on(DESKTOP, tmp_path), GATEWAY, nodes=3) == OWN
    assert "KAFKA_ADVERTISED_LISTENERS" in caplog.text
