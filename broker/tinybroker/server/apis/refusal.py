"""Responses that only repeat the request's lists, with an error in each item.

Clients look for the error in the items, even if the request has failed as a whole. In Kafka this is
each request's `getErrorResponse`.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, TypeVar

from tinybroker_protocol.codec import Message, Request
from tinybroker_protocol.errors import KafkaError

_M = TypeVar("_M", bound=Message)
# The fields by which a client matches an item of a response to one of its request.
_KEYS = {"name", "topic", "topic_id", "topic_name", "partition", "partition_index"}
_KEYS |= {"producer_id", "resource_type", "resource_name"}
_IDS = ("group_id", "transactional_id")  # for a request that lists bare ids


def refusal(*, also_at_top: bool = False, **lists: str) -> Callable[[Any, int, KafkaError], Any]:
    """Make a handler's `refuse`. The error goes into the innermost list, or without one at the top.

    `lists` leads from the request's lists to the response's, the outermost first: with
    `topics="results"`, each of the request's `topics` gets an item in `results`.
    A handler without a `refuse` of its own has `refusal()`.
    """

    def refuse(request: Any, version: int, error: KafkaError) -> Any:
        outcome = {"error_code": error.code, "error_message": error.message}
        response = _mirror(request.response_type(), request, [*lists.items()], repeat(outcome))
        if also_at_top:
            _fill(response, outcome)
        return response

    return refuse


def with_codes(request: Request[_M], codes: Iterable[int]) -> _M:
    """The response that gives each partition of the request's `topics` the next of `codes`."""
    path = [("topics", "topics"), ("partitions", "partitions")]
    response: _M = _mirror(
        request.response_type(), request, path, ({"error_code": c} for c in codes)
    )
    return response


def _mirror(kind: Any, asked: Any, path: list[tuple[str, str]], outcomes: Iterator[Any]) -> Any:
    item = kind()
    if isinstance(asked, int):  # the request has only the index of a partition
        setattr(item, kind.FIELDS[0].name, asked)
    elif isinstance(asked, str):
        _fill(item, dict.fromkeys(_IDS, asked))
    else:
        _fill(item, {f.name: getattr(asked, f.name) for f in asked.FIELDS if f.name in _KEYS})
    if not path:
        return _fill(item, next(outcomes))
    (source, target), *rest = path
    inner = next(field.kind for field in kind.FIELDS if field.name == target)
    items = [_mirror(inner, each, rest, outcomes) for each in getattr(asked, source) or ()]
    return _fill(item, {target: items})


def _fill(item: Any, values: dict[str, Any]) -> Any:
    """Set those of the fields that the item has."""
    for name, value in values.items():
        if hasattr(item, name):
            setattr(item, name, value)
    return item
