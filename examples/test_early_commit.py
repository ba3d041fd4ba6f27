"""A commit says that the work is done. After a rebalance, nobody goes back before it."""

import pytest
from confluent_kafka import Consumer

pytestmark = pytest.mark.kafka(topics=["jobs"])


class Worker:
    """Takes jobs in batches, and drops those in hand when it loses its partitions."""

    def __init__(self, cluster, *, commit_first):
        self.done = []
        self.in_hand = []
        self.rebalanced = False
        self.commit_first = commit_first
        self.consumer = Consumer(
            {
                "bootstrap.servers": cluster.bootstrap_servers,
                "group.id": "workers",
                "auto.offset.reset": "earliest",
                "enable.auto.commit": False,
                "heartbeat.interval.ms": 50,
                "fetch.wait.max.ms": 10,
            }
        )
        self.consumer.subscribe(["jobs"], on_revoke=self.drop_jobs)

    def drop_jobs(self, *_):
        self.in_hand.clear()
        self.rebalanced = True

    def take(self, count, timeout=30):
        """A rebalance happens inside this call, which may go on to return jobs. Keep them."""
        jobs = self.consumer.consume(count, timeout)
        self.in_hand += jobs
        if jobs and self.commit_first:
            self.consumer.commit(asynchronous=False)

    def finish_one(self):
        job = self.in_hand.pop(0)
        self.done.append(job.value())
        if not self.commit_first:
            self.consumer.commit(job, asynchronous=False)


def work_through_a_rebalance(cluster, *, commit_first):
    cluster.send("jobs", [b"a", b"b", b"c"])
    worker = Worker(cluster, commit_first=commit_first)
    try:
        worker.take(3)
        worker.finish_one()

        cluster.rebalance("workers")
        while not worker.rebalanced:
            worker.take(1, timeout=0.01)

        cluster.send("jobs", [b"d"])
        while b"d" not in worker.done:
            if not worker.in_hand:
                worker.take(1)
            worker.finish_one()
        cluster.wait_for_lag("workers", 0)
    finally:
        worker.consumer.close()
    return worker.done


def test_bug_committing_before_the_work_loses_jobs_and_shows_no_lag(kafka_cluster):
    assert work_through_a_rebalance(kafka_cluster, commit_first=True) == [b"a", b"d"]


def test_cure_commit_each_job_when_it_is_done(kafka_cluster):
    assert work_through_a_rebalance(kafka_cluster, commit_first=False) == [b"a", b"b", b"c", b"d"]
