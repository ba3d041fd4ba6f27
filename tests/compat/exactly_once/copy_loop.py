"""Copies the topic "input" to "output" in upper case. Its argument is the bootstrap servers."""

import faulthandler
import sys
import time

from confluent_kafka import Consumer, Producer

WORK_S = 0.05  # spent inside each transaction, so that a kill most likely finds one open
STUCK_S = 2


def main(bootstrap_servers):
    common = {"bootstrap.servers": bootstrap_servers, "reconnect.backoff.max.ms": 200}
    producer = Producer(common | {"transactional.id": "app"})
    producer.init_transactions()
    consumer = Consumer(
        common
        | {
            "group.id": "app",
            "group.instance.id": "only",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
        }
    )
    consumer.subscribe(["input"])
    while True:
        messages = [each for each in consumer.consume(100, 0.05) if not each.error()]
        if not messages:
            continue
        producer.begin_transaction()
        for message in messages:
            producer.produce("output", message.value().upper(), message.key())
        producer.flush()
        positions = consumer.position(consumer.assignment())
        # Once the group's coordinator has left the metadata, librdkafka 2.16 can wait for it here
        # without end, whatever the time-out. Only a new process gets further.
        faulthandler.dump_traceback_later(STUCK_S, exit=True)
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        faulthandler.cancel_dump_traceback_later()
        time.sleep(WORK_S)
        producer.commit_transaction()


if __name__ == "__main__":
    main(sys.argv[1])
