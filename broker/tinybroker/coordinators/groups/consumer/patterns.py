"""Which topics a subscription's regular expression matches.

RE2 has the syntax that Kafka accepts and takes linear time. It runs off the event loop, one short
job at a time, so that no pattern can stall the node or occupy all of its workers.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from tinybroker.metadata.cache import MetadataCache
from tinybroker.ports.workers import Workers
from tinybroker_protocol.errors import ErrorCode, KafkaError

MAX_SEARCHES = 1024
_MAX_CACHED_PATTERNS = 1024
_MAX_PROGRAM_SIZE = 10_000
_MAX_PATTERN_MEMORY_BYTES = 512 << 10
_NAMES_PER_JOB = 32


class TopicPatterns:
    """Matches patterns, and remembers the result until a topic comes or goes."""

    def __init__(self, metadata: MetadataCache, workers: Workers) -> None:
        self._metadata = metadata
        self._workers = workers
        self._turn = asyncio.Lock()
        self._searches = 0
        self._offset = -1
        self._names: list[str] = []
        self._matches: dict[str, list[str]] = {}  # among `_names`

    async def matching(self, pattern: str) -> list[str]:
        """The sorted names that match as a whole. Raises INVALID_REGULAR_EXPRESSION."""
        names = self._current_names()
        if pattern in self._matches:
            return self._matches[pattern]
        found = await self.among(pattern, names)
        if self._current_names() is names:
            if len(self._matches) >= _MAX_CACHED_PATTERNS:
                del self._matches[next(iter(self._matches))]
            self._matches[pattern] = found
        return found

    async def among(self, pattern: str, names: Sequence[str]) -> list[str]:
        """As `matching`, for any names, in their order."""
        if self._searches >= MAX_SEARCHES:
            message = f"{MAX_SEARCHES} patterns are already waiting to be matched"
            raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, message)
        found: list[str] = []
        self._searches += 1
        try:
            for start in range(0, max(len(names), 1), _NAMES_PER_JOB):
                job = partial(_match, pattern, names[start : start + _NAMES_PER_JOB])
                async with self._turn:
                    found += await self._workers.run(job)
        finally:
            self._searches -= 1
        return found

    def _current_names(self) -> list[str]:
        image = self._metadata.image
        if image.offset != self._offset:
            self._offset = image.offset
            if (names := sorted(image.topics)) != self._names:
                self._names, self._matches = names, {}
        return self._names


def _match(pattern: str, names: Sequence[str]) -> list[str]:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _MAX_PATTERN_MEMORY_BYTES
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0]
        raise _invalid(
            reason.decode(errors="replace") if isinstance(reason, bytes) else reason
        ) from None
    if compiled.programsize > _MAX_PROGRAM_SIZE:
        raise _invalid("it is too large")
    return [name for name in names if compiled.fullmatch(name)]


def _invalid(reason: str) -> KafkaError:
    message = f"The pattern is not a usable regular expression: {reason}"
    return KafkaError(ErrorCode.INVALID_REGULAR_EXPRESSION, message)
