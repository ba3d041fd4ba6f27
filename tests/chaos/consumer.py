"""A member of a group, which commits after each poll and leaves on SIGTERM.

Arguments: servers, topic (also the group) and group protocol. It prints
"read PARTITION OFFSET VALUE" for each record, and "failed ..." for each call that fails.
"""

import signal
import sys
import threading

from confluent_kafka import Consumer, KafkaException


def main(servers, topic, protocol):
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    settings = {"auto.offset.reset": "earliest", "enable.auto.commit": False}
    if protocol == "classic":
        settings["heartbeat.interval.ms"] = 200
    consumer = Consumer(
        {"bootstrap.servers": servers, "group.id": topic, "group.protocol": protocol, **settings}
    )
    consumer.subscribe([topic])
    uncommitted = False
    while not stopping.is_set():
        for message in consumer.consume(1000, 0.1):
            if message.error():
                print("failed poll:", message.error(), flush=True)
            else:
                value = message.value().decode()
                print(f"read {message.partition()} {message.offset()} {value}", flush=True)
                uncommitted = True
        if uncommitted:
            try:
                for result in consumer.commit(asynchronous=False):
                    if result.error:
                        raise KafkaException(result.error)
                uncommitted = False
            except KafkaException as error:
                print("failed commit:", error, flush=True)
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
