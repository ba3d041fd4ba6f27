"""`kafka-transactions.sh`, against three nodes."""

import re

import confluent_kafka

from tests.support.names import unique_name
from tinybroker import connect


def test_transactions_lists_describes_aborts_and_terminates(tools, topic):
    name = unique_name("app")
    settings = {"bootstrap.servers": tools.bootstrap_servers, "transactional.id": name}
    producer = confluent_kafka.Producer(settings | {"log_level": 0})
    producer.init_transactions(60)
    producer.begin_transaction()
    for partition in (0, 1):
        producer.produce(topic, b"open", partition=partition)
    assert producer.flush(60) == 0

    listing = tools(f"transactions list --transactional-id-pattern {name[:-1]}.")
    (producer_id,) = re.findall(rf"{name}\s+\d\s+(\d+)\s+Ongoing", listing)
    describe = f"transactions describe --transactional-id {name}"
    assert re.search(rf"Ongoing\s+60000\s.*{topic}-\d,{topic}-\d", tools(describe))
    where = f"--topic {topic} --partition 0"
    for replica in (1, 2):
        producers = tools(f"transactions describe-producers {where} --broker-id {replica}")
        assert re.search(rf"^{producer_id}\s+0\s+-1\s+0\s+\d+\s+0\s*$", producers, re.MULTILINE)
    assert topic not in tools(f"transactions find-hanging {where}")

    with connect(tools.bootstrap_servers) as client:
        logs = [client.log(topic, partition=partition) for partition in (0, 1)]
        for log in logs:
            log.append(b"behind")
        tools(f"transactions abort {where} --start-offset 0")
        assert [[record.value for record in log.read(0)] for log in logs] == [[b"behind"], []]
        tools(f"transactions forceTerminateTransaction --transactionalId {name}")
        assert "Empty" in tools(describe)
        assert [record.value for record in logs[1].read(0)] == [b"behind"]
