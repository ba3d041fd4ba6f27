"""A consumer that prints each range of offsets as it reads it, and again once it is committed.

Arguments: servers, group, topic and group protocol. It leaves the group on SIGTERM.
"""

import signal
import sys
import threading

from confluent_kafka import Consumer, KafkaException, TopicPartition


def main(servers, group, topic, protocol):
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    settings = {"auto.offset.reset": "earliest", "enable.auto.commit": False}
    if protocol == "classic":
        settings["heartbeat.interval.ms"] = 200
    consumer = Consumer(
        {"bootstrap.servers": servers, "group.id": group, "group.protocol": protocol, **settings}
    )
    consumer.subscribe([topic])
    while not stopping.is_set():
        message = consumer.poll(0.2)
        if message is None or message.error():
            continue
        partition, end = message.partition(), message.offset() + 1
        print(f"read {partition} {message.offset()} {end}", flush=True)
        try:
            (result,) = consumer.commit(
                offsets=[TopicPartition(topic, partition, end)], asynchronous=False
            )
            if not result.error:
                print(f"committed {partition} {message.offset()} {end}", flush=True)
        except KafkaException as error:
            print(f"refused: {error}", flush=True)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
