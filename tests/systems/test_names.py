"""Any legal topic, on the real file system."""

import re

from tests.support.plain import values
from tests.support.waiting import wait_until
from tinybroker import Cluster
from tinybroker.ports.os_disk import OsDisk

ORDINARY = ["orders", "con", "ends.", "x" * 249]
AWKWARD = ["Orders", "aux.orders", "NUL.", "X" * 249]


def test_a_folder_that_is_named_like_a_device_still_opens(tmp_path):
    """An earlier release gave a folder that name."""
    disk = OsDisk()
    with Cluster(data_dir=tmp_path) as cluster:
        (node,) = cluster.nodes
        cluster.log("aux.orders").append(b"kept")
        node.stop()
        folder = next(n for n in disk.list_dir(str(node.data_dir)) if re.fullmatch(r"\w{32}-0", n))
        disk.rename(f"{node.data_dir}/{folder}", f"{node.data_dir}/aux.orders-0")
        node.restart()
        assert values(cluster, "aux.orders") == [b"kept"]
        node.wipe()  # pytest cannot remove it


def test_each_topic_keeps_its_own_records_through_every_kind_of_restart(tmp_path):
    topics, disk = ORDINARY + AWKWARD, OsDisk()
    with Cluster(data_dir=tmp_path / "mes données, été") as cluster:
        (node,) = cluster.nodes
        for topic in topics:
            cluster.create_topic(topic, config={"flush.messages": 1})
            cluster.log(topic).append(topic.encode())
        for fault in (node.kill, node.power_off, node.stop):
            fault()
            node.restart()
            assert [values(cluster, topic) for topic in topics] == [[t.encode()] for t in topics]

        def folders():
            return {name for name in disk.list_dir(str(node.data_dir)) if name.endswith("-0")}

        assert {f"{topic}-0" for topic in topics} & folders() == {f"{t}-0" for t in ORDINARY}
        cluster.reset()
        wait_until(lambda: all(name.startswith("__") for name in folders()), "the deletion")
        cluster.log(ORDINARY[-1]).append(b"again")
        node.wipe()
        assert not node.data_dir.exists()
