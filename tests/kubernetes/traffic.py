"""An idempotent producer, a group and a caller of the registry, in the background."""

import contextlib
import itertools
import threading
import time
import urllib.request
import uuid
from collections import Counter

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.kubernetes.releases import eventually

_PARTITIONS = 10
_PAUSE_S = 0.05
_COMMIT_S = 0.25


class Traffic:
    """On leaving, it checks that each record was stored once and in order, and reached the group.

    `failed_calls` are the commits and HTTP calls that failed. A failed write fails the test.
    """

    def __init__(self, servers, *, registry=False, **security):
        self.topic = f"traffic-{uuid.uuid4().hex[:8]}"
        self.failed_calls = []
        self._settings = {"bootstrap.servers": servers, "log_level": 0, **security}
        self._settings["reconnect.backoff.max.ms"] = 1000
        self._acknowledged = []  # (partition, offset, number)
        self._consumed = set()
        self._committed = Counter()
        self._shares = {}  # how many partitions each member was last given
        self._faults = []
        self._writing, self._reading = threading.Event(), threading.Event()  # set to stop
        work = [self._produce, self._consume, self._consume, *[self._call_registry] * registry]
        self._threads = [threading.Thread(target=self._guarded, args=[each]) for each in work]

    def __enter__(self):
        admin = AdminClient(self._settings)
        admin.create_topics([NewTopic(self.topic, _PARTITIONS)])[self.topic].result(120)
        for thread in self._threads:
            thread.start()
        try:
            eventually(lambda: list(self._shares.values()) == [5, 5], "the group to settle")
            self.await_progress()
        except BaseException:
            self._stop()
            raise
        self.failed_calls.clear()  # as the two members found each other
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                self.await_progress()
                self._writing.set()
                self._threads[0].join()
                eventually(self._is_read, "the group to read all that was acknowledged")
        finally:
            self._stop()
        if kind is None:
            self._check()

    def await_progress(self):
        """Until every partition has a new record written, read and committed."""
        written = Counter(partition for partition, _, _ in list(self._acknowledged))

        def moved():
            assert not self._faults
            return all(self._committed[p] > written[p] + 1 for p in range(_PARTITIONS))

        eventually(moved, "new records in every partition")

    def _is_read(self):
        assert not self._faults
        return len(self._consumed) >= self._sent

    def _stop(self):
        self._writing.set()
        self._reading.set()
        for thread in self._threads:
            thread.join()

    def _check(self):
        assert not self._faults
        # librdkafka gives no offset where a later batch's answer showed that this one was stored.
        placed = {place for place in self._acknowledged if place[1] is not None and place[1] >= 0}
        assert not placed - self._consumed
        assert sorted(number for _, _, number in self._acknowledged) == list(range(self._sent))
        # Without a gap, so nothing else is there; and what the group read is still there.
        expected = {(n % _PARTITIONS, n // _PARTITIONS, n) for n in range(self._sent)}
        assert self._consumed == expected == self._read_again()

    def _read_again(self):
        consumer, found = Consumer({**self._settings, "group.id": "unused"}), set()
        partitions = [TopicPartition(self.topic, index, 0) for index in range(_PARTITIONS)]

        def read():
            found.update(_place(m) for m in consumer.consume(100_000, 0.5) if not m.error())
            return len(found) >= self._sent

        def ends():
            """librdkafka does not ask again when a leader moves, as to a pod that is back."""
            with contextlib.suppress(KafkaException):
                return [consumer.get_watermark_offsets(p, 10)[1] for p in partitions]

        try:
            consumer.assign(partitions)
            eventually(read, "the whole topic")
            assert sum(eventually(ends, "the end offsets")) == self._sent
        finally:
            consumer.close()
        return found

    def _guarded(self, work):
        try:
            work()
        except Exception as error:
            self._faults.append(error)

    def _produce(self):
        def delivered(error, message):
            if error:
                self._faults.append(error)
            else:
                self._acknowledged.append(_place(message))

        producer = Producer({**self._settings, "enable.idempotence": True})
        for self._sent in itertools.count(step=2):
            if self._writing.wait(_PAUSE_S):
                break
            for number in (self._sent, self._sent + 1):
                where = {"partition": number % _PARTITIONS, "on_delivery": delivered}
                producer.produce(self.topic, b"%d" % number, **where)
            producer.poll(0)
        assert producer.flush(120) == 0

    def _consume(self):
        group = {"group.id": self.topic, "auto.offset.reset": "earliest"}
        group["heartbeat.interval.ms"] = 500  # so that the second member soon has its share
        consumer = Consumer({**self._settings, **group, "enable.auto.commit": False})
        ends = {}  # of what has been read and not committed
        consumer.subscribe(
            [self.topic],
            on_assign=lambda _, share: self._shares.update({id(consumer): len(share)}),
            on_revoke=lambda *_: self._commit(consumer, ends),
            on_lost=lambda *_: ends.clear(),
        )
        try:
            while not self._reading.is_set():
                until = time.monotonic() + _COMMIT_S
                while time.monotonic() < until:
                    if (message := consumer.poll(_COMMIT_S)) is not None:
                        self._note(message, ends)
                self._commit(consumer, ends)
        finally:
            consumer.close()

    def _note(self, message, ends):
        """Only what has not been committed may come again."""
        if message.error():
            self.failed_calls.append(message.error())
            return
        partition, offset, _ = place = _place(message)
        assert offset >= self._committed[partition], f"{place} came again after its commit"
        self._consumed.add(place)
        ends[partition] = offset + 1

    def _commit(self, consumer, ends):
        offsets = [TopicPartition(self.topic, *end) for end in ends.items()]
        ends.clear()
        try:
            for result in consumer.commit(offsets=offsets, asynchronous=False) if offsets else ():
                if result.error:
                    raise KafkaException(result.error)
                self._committed[result.partition] = result.offset
        except KafkaException as error:
            self.failed_calls.append(error)

    def _call_registry(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self._settings['bootstrap.servers']}/subjects"
        while not self._writing.wait(2 * _PAUSE_S):
            try:
                opener.open(url, timeout=60).close()
            except OSError as error:
                self.failed_calls.append(error)


def _place(message):
    return message.partition(), message.offset(), int(message.value())
