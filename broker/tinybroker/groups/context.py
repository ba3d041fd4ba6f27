"""What the groups' state machines are told of the world."""

from random import Random
from typing import NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.config.group import GroupConfig
from tinybroker.metadata.image import Image


class Context(NamedTuple):
    now_ms: int  # monotonic
    wall_ms: int
    config: BrokerConfig
    image: Image
    random: Random

    def group_config(self, group_id: str) -> GroupConfig:
        return GroupConfig.resolve(self.config, self.image.group_configs.get(group_id, {}))

    def new_member_id(self, prefix: str) -> str:
        """An id of Kafka's shape: the prefix, a dash and a UUID."""
        digits = self.random.randbytes(16).hex()
        uuid = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
        # The prefix is the client's, and the whole must still fit a string on the wire.
        return f"{prefix[:_MAX_PREFIX_CHARACTERS]}-{uuid}"


class Caller(NamedTuple):
    client_id: str
    client_host: str
    version: int  # of the request


class Committer(NamedTuple):
    """Who claims the right to commit a group's offsets."""

    member_id: str
    instance_id: str | None
    epoch: int  # a classic member's generation
    transactional: bool
    version: int

    @property
    def anonymous(self) -> bool:
        return self.epoch < 0 and not self.member_id and self.instance_id is None


_MAX_PREFIX_CHARACTERS = 4096
