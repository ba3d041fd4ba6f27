"""An idempotent producer that writes "NAME 0", "NAME 1", ... round the partitions until SIGTERM.

Arguments: library (also the name), servers, topic and the number of partitions. It prints
"acked NUMBER OFFSET" or "failed ..." for each record, and at the end "sent COUNT".
"""

import functools
import signal
import sys
import threading
import time

_PAUSE_S = 0.005


def report(*words):
    sys.stdout.write(" ".join(map(str, words)) + "\n")  # in one piece, whichever the thread
    sys.stdout.flush()


def confluent(servers, topic):
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True})

    def delivered(number, error, message):
        if error:
            report("failed", number, error)
        else:  # after a fail-over it may not know the offset, against Kafka too
            report("acked", number, -1 if message.offset() is None else message.offset())

    def send(number, partition, value):
        on_delivery = functools.partial(delivered, number)
        producer.produce(topic, value, partition=partition, on_delivery=on_delivery)
        producer.poll(0)

    return send, producer.flush


def kafka_python(servers, topic):
    from kafka import KafkaProducer

    producer = KafkaProducer(bootstrap_servers=servers.split(","), enable_idempotence=True)

    def send(number, partition, value):
        future = producer.send(topic, value, partition=partition)
        future.add_callback(lambda written: report("acked", number, written.offset))
        future.add_errback(lambda error: report("failed", number, repr(error)))

    return send, producer.close


def main(library, servers, topic, partitions):
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    send, finish = {"confluent": confluent, "kafka-python": kafka_python}[library](servers, topic)
    number = 0
    while not stopping.is_set():
        send(number, number % int(partitions), f"{library} {number}".encode())
        number += 1
        time.sleep(_PAUSE_S)
    finish()
    report("sent", number)


if __name__ == "__main__":
    main(*sys.argv[1:])
