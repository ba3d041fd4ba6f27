from tests.compat.differential.harness import scenario
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.alter_replica_log_dirs_request import (
    AlterReplicaLogDir,
    AlterReplicaLogDirsRequest,
    AlterReplicaLogDirTopic,
)
from tinybroker_protocol.messages.describe_log_dirs_request import DescribeLogDirsRequest


def move(path, name, *partitions):
    topic = AlterReplicaLogDirTopic(name=name, partitions=list(partitions))
    return AlterReplicaLogDirsRequest(dirs=[AlterReplicaLogDir(path=path, topics=[topic])])


@scenario(AlterReplicaLogDirsRequest)
def test_a_replica_moves_only_if_it_and_the_directory_are_here(peer):
    name = peer.topic(partitions=2).name
    here = peer.call(DescribeLogDirsRequest()).results[0].log_dir
    peer.check(move(here, name, 0, 1, 1))
    peer.check(move(f"{here}-elsewhere", name, 0), ErrorCode.LOG_DIR_NOT_FOUND)
    peer.check(move(here, name, 2), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    peer.check(move(here, peer.name("absent"), 0), ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    peer.check(AlterReplicaLogDirsRequest())
