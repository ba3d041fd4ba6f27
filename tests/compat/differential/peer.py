"""One broker as a scenario sees it. It writes down the answers that are to be compared."""

import contextlib
import functools
import struct
import traceback
import uuid
from typing import NamedTuple

from tests.compat.differential.answers import Reducer, error_codes, outline
from tests.support.topics import create_topic
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker_protocol.messages.delete_topics_request import DeleteTopicsRequest

CLOSED = "the broker closed the connection"
_LAST_DELETE_VERSION_BY_NAME = 5
_UNTIL_TIMEOUT_S = 30
_SIZED_HEAD = struct.Struct(">ihh")


class Step(NamedTuple):
    place: str
    request: str
    answer: object


class Pending:
    """A request whose answer has not been read. `check` is as `Peer.check`."""

    def __init__(self, receive, compare):
        self._receive = receive
        self._compare = compare

    def check(self, *errors, **options):
        return self._compare(self._receive(), errors, **options)


class Peer:
    replicas = (1,)  # of each partition of a `topic`
    placement = None  # the `Difference` in where a broker puts replicas, if it has a choice
    excused = ()  # fields that no answer is compared in

    def __init__(self, address, request_type, version, *, is_kafka):
        self.version = version
        self.is_kafka = is_kafka
        self.steps = []
        self.versions_sent = set()  # of the API under test
        self._address = address
        self._request_type = request_type
        self._token = uuid.uuid4().hex[:12]
        self._reducer = Reducer(self._token)
        self._names = set()
        self._topic_count = 0
        self._connection = None
        self._exits = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # Thousands of scenarios share a broker. A name that is no topic's does no harm here.
        with self._exits, contextlib.suppress(OSError):
            if self._names:
                request = DeleteTopicsRequest(topic_names=sorted(self._names), timeout_ms=30_000)
                self.connect().call(request, _LAST_DELETE_VERSION_BY_NAME)

    def name(self, label):
        """A name that only this run uses. A topic of that name is deleted afterwards."""
        name = f"{label}-{self._token}"
        self._names.add(name)
        return name

    def topic(self, partitions=1, config=None):
        self._topic_count += 1
        name = self.name(f"topic{self._topic_count}")
        topic = self._create_topic(name, partitions, config)
        self._reducer.reduce(topic.id, field="topic_id")
        return topic

    def connect(self, **options):
        return self._exits.enter_context(Connection(self._address, **options))

    def call(self, request, version=None, *, until=None):
        """Return the response, or CLOSED, and compare nothing. Repeat `until` it is as wanted."""
        version = self._version_of(request, version)
        if until is None:
            return self._exchange(request, version)
        response = None

        def is_as_wanted():
            nonlocal response
            response = self._exchange(request, version)
            return until(response)

        try:
            wait_until(is_as_wanted, f"the wanted answer to {outline(request)}", _UNTIL_TIMEOUT_S)
        except AssertionError as error:
            raise AssertionError(f"{error}; the last answer was {outline(response)}") from None
        return response

    def check(self, request, *errors, version=None, until=None, **options):
        """Send a request, have its answer compared, and return the response.

        `errors` are all the error codes in Kafka's answer, or CLOSED. Options: `view(response)`
        picks what to compare; `ordered` makes the order of lists count; `differs` is a
        `Difference` whose fields are left out.
        """
        version = self._version_of(request, version)
        response = self.call(request, version, until=until)
        return self._compare(request, version, response, errors, **options)

    def begin(self, request, version=None):
        """Send a request that may have to wait, on a connection of its own."""
        version = self._version_of(request, version)
        connection = self.connect()
        connection.send(request, version)
        compare = functools.partial(self._compare, request, version)
        return Pending(lambda: answer_or_closed(connection.receive), compare)

    def check_frame(self, data, *, closes, connection=None):
        """Send raw bytes, and have the next frame compared; or require that the broker `closes`."""
        connection = connection or self.connect()
        if len(data) >= _SIZED_HEAD.size:
            _, api_key, version = _SIZED_HEAD.unpack_from(data)
            if api_key == self._request_type.API_KEY:
                self.versions_sent.add(version)

        def exchange():
            connection.socket.sendall(data)
            return connection.receive_frame()

        answer = answer_or_closed(exchange)
        assert (answer is CLOSED) == closes, f"{data!r} got {answer!r}"
        self._write_down(repr(data), self._reducer.reduce(answer))
        return answer

    def note(self, value, *, ordered=False):
        """Have any value compared."""
        self._write_down(
            "a note", self._reducer.reduce(value, ordered=ordered, without=self.excused)
        )

    def expect(self, difference, value, *, ours, kafka):
        """Pin both sides of a deliberate difference."""
        expected = kafka if self.is_kafka else ours
        assert value == expected, f"{difference.name}: expected {expected!r}, got {value!r}"
        self._write_down("a difference", difference.name)

    def _create_topic(self, name, partitions, config):
        return create_topic(self._main_connection(), name, partitions, config)

    def _version_of(self, request, version):
        if not isinstance(request, self._request_type):
            return request.MAX_VERSION if version is None else version
        version = self.version if version is None else version
        self.versions_sent.add(version)
        return version

    def _main_connection(self):
        self._connection = self._connection or self.connect()
        return self._connection

    def _exchange(self, request, version):
        connection = self._main_connection()
        response = answer_or_closed(lambda: connection.call(request, version))
        if response is CLOSED:
            self._connection = None
        return response

    def _compare(self, request, version, response, errors, view=None, ordered=False, differs=None):
        sent = f"version {version} of {outline(request):.1500}"
        if self.is_kafka:
            found = {CLOSED} if response is CLOSED else error_codes(response)
            assert found == set(errors), (
                f"the scenario misses its case: Kafka gave {found or 'no error'}\n"
                f"request: {sent}\nanswer: {outline(response):.2000}"
            )
        part = view(response) if view and response is not CLOSED else response
        without = (*self.excused, *(differs.fields if differs else ()))
        self._write_down(sent, self._reducer.reduce(part, ordered=ordered, without=without))
        return response

    def _write_down(self, request, answer):
        frames = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
        frame = next(each for each in frames if each.name.startswith("test_"))
        self.steps.append(Step(f"{frame.filename}:{frame.lineno}", request, answer))


def answer_or_closed(receive):
    try:
        return receive()
    except ConnectionError:
        return CLOSED
