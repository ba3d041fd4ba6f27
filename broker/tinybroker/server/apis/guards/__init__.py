"""Enforcing the permissions in the table of APIs. Imported only if security is on."""

from collections.abc import Callable
from typing import NamedTuple

from tinybroker.config.broker import BrokerConfig
from tinybroker.metadata.image import MetadataImage
from tinybroker.server.security.security import Security


class GuardParts(NamedTuple):
    security: Security
    config: Callable[[], BrokerConfig]
    image: Callable[[], MetadataImage]
