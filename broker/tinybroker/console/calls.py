"""One call from the page, as its handler sees it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from tinybroker.client.topics import check_range, check_text
from tinybroker.config.acl_terms import CLUSTER_NAME, AclOperation, ResourceType, title
from tinybroker.config.setting import INT_MAX
from tinybroker.console.sessions import ConsoleSession
from tinybroker.console.watch import ClusterWatch
from tinybroker.errors import ArgumentError, BrokerError
from tinybroker.server.security.access import Access
from tinybroker_protocol.errors import ErrorCode

T = TypeVar("T")
Json = dict[str, Any]

PAGE_ROWS = 25


class ConsoleCall(NamedTuple):
    """Its methods read the arguments in `given`, and raise `ArgumentError` for a wrong one."""

    given: Mapping[str, Any]
    access: Access
    session: ConsoleSession
    watch: ClusterWatch
    faults: "ConsoleFaults | None"

    def text(self, name: str, default: str | None = None) -> str:
        value: str = self.given.get(name, default)
        check_text(name, value)
        return value

    def long_text(self, name: str) -> str:
        value = self.given.get(name, "")
        if not isinstance(value, str):
            raise ArgumentError(f"{name} must be text")
        return value

    def pairs(self, name: str, noun: str) -> Iterator[tuple[str, str]]:
        """From a text with NAME=VALUE on each line. An error calls such a line the `noun`."""
        for line in filter(None, map(str.strip, self.text(name, "").splitlines())):
            key, equals, value = line.partition("=")
            if not equals or not key:
                raise ArgumentError(f"the {noun} {line[:100]!r} is not NAME=VALUE")
            yield key.strip(), value.strip()

    def number(self, name: str, *, least: int = 0, most: int = INT_MAX) -> int:
        value: int = self.given.get(name, "")
        check_range(name, value, least, most)
        return value

    def optional_number(self, name: str, *, least: int = 0, most: int = INT_MAX) -> int | None:
        return None if self.given.get(name) is None else self.number(name, least=least, most=most)

    def choice(self, name: str, choices: Collection[str]) -> str:
        if (value := self.text(name)) not in choices:
            raise ArgumentError(f"{name} must be one of {', '.join(choices)}, not {value[:50]!r}")
        return value

    def searched(self, items: Collection[T], name: Callable[[T], str]) -> list[T]:
        """Those whose name holds the argument `search`, in any letter case."""
        wanted = self.text("search", "").strip().casefold()
        return [each for each in items if wanted in name(each).casefold()]

    def page(self, items: Sequence[T]) -> tuple[Sequence[T], Json]:
        """The rows of the argument `page`, or of the last if there are fewer; and its place."""
        pages = max(1, -(-len(items) // PAGE_ROWS))
        page = min(self.optional_number("page", least=1) or 1, pages)
        rows = items[(page - 1) * PAGE_ROWS : page * PAGE_ROWS]
        return rows, {"page": page, "pages": pages, "total": len(items)}

    def require_describe(
        self, resource: ResourceType = ResourceType.CLUSTER, name: str = CLUSTER_NAME
    ) -> None:
        """For what comes from the watch, which sees everything. Nodes check all else."""
        if not self.access.may(AclOperation.DESCRIBE, resource, name):
            code = ErrorCode[f"{resource.name}_AUTHORIZATION_FAILED"]
            message = f"{self.access.principal!r} lacks Describe on the {title(resource)}"
            raise BrokerError(code, message)


class ConsoleRoute(NamedTuple):
    """`handle` runs on a thread. A read-only console refuses a route that `changes` anything."""

    handle: Callable[[ConsoleCall], Json]
    changes: bool = False


class ConsoleFaults(Protocol):
    """What the supervisor adds to the console."""

    routes: dict[str, ConsoleRoute]

    def problems(self) -> dict[int, list[str]]:
        """What has been done to each node. Each completes "the node is"."""

    def rest(self) -> None:
        """No page is open any more."""
