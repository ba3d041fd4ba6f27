from collections import Counter
from itertools import product

from tinybroker.coordinators.groups.share.assignor import partitions_of
from tinybroker.metadata.image import TopicImage


def test_each_partition_has_a_reader_and_each_member_a_fair_part():
    for members, partitions in product(range(1, 12), repeat=2):
        topic, ids = TopicImage("jobs", bytes([members * partitions]) * 16), "abcdefghijk"[:members]
        topic.partitions = [None] * partitions
        parts = [partitions_of(member_id, ids, topic) for member_id in ids]
        readers, sizes = Counter(index for part in parts for index in part), list(map(len, parts))
        assert sorted(readers) == list(range(partitions))
        assert min(sizes) >= 1 and max(sizes) - min(sizes) <= 1
        assert max(readers.values()) - min(readers.values()) <= 1
        assert readers.total() == max(members, partitions)
