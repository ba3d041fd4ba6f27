"""CRC-32C, from the extension module of the `crc32c` package."""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Protocol

from tinybroker_protocol.codec import Buffer


class _Checksum(Protocol):
    def __call__(self, data: Buffer, value: int = 0, /) -> int: ...


def _load() -> _Checksum:
    """Load the extension alone. The package's `__init__` imports far more than our whole codec."""
    package = find_spec("crc32c")
    spec = package and PathFinder.find_spec("crc32c._crc32c", package.submodule_search_locations)
    if spec and spec.loader:
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        import crc32c as module
    checksum: _Checksum = module.crc32c
    return checksum


crc32c = _load()
