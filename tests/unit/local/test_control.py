"""The channel between the supervisor and a node, on one loop and over a socket."""

import asyncio
import inspect
import json
import socket

import pytest

from tinybroker.errors import StartupError
from tinybroker.local import node_commands
from tinybroker.local.control import EmbeddedChannel, NodeDownError, SocketChannel
from tinybroker.local.snapshots import gate, loading
from tinybroker_protocol.errors import ErrorCode, KafkaError

ERRORS = [StartupError("the port is in use"), KafkaError(ErrorCode.NOT_COORDINATOR, "it moved")]


async def echo(_, value):
    return value


async def fail(_, index):
    raise ERRORS[index]


def note(notes, value):
    notes.append(value)


async def embedded():
    near = EmbeddedChannel()
    return near, near.peer


async def over_a_socket():
    ends = SocketChannel(), SocketChannel()
    for channel, end in zip(ends, socket.socketpair(), strict=True):
        await channel.open(end)
    return ends


@pytest.fixture(params=[embedded, over_a_socket])
def talk(request):
    """Runs `script(channel, notes)` against a far end that accepts the functions above."""

    async def main(script):
        (near, far), notes = await request.param(), []
        far.accept(notes, [echo, fail, note])
        try:
            return await script(near, notes)
        finally:
            if isinstance(near, SocketChannel):
                near._transport.abort()
                await far.closed

    return lambda script: asyncio.run(main(script))


def test_values_arrive_as_json_has_them(talk):
    sent = {"a": (1, None, "\udc80")}
    assert talk(lambda channel, _: channel.call(echo, sent)) == {"a": [1, None, "\udc80"]}


def test_what_is_not_json_is_refused(talk):
    with pytest.raises(TypeError, match="not JSON serializable"):
        talk(lambda channel, _: channel.call(echo, {1, 2}))


def test_a_function_that_was_not_accepted_is_not_run(talk):
    with pytest.raises((LookupError, RuntimeError), match="'sleep' is no command or event"):
        talk(lambda channel, _: channel.call(asyncio.sleep))


@pytest.mark.parametrize("index", range(len(ERRORS)))
def test_an_expected_error_keeps_its_type_and_its_words(talk, index):
    with pytest.raises(type(ERRORS[index])) as caught:
        talk(lambda channel, _: channel.call(fail, index))
    assert str(caught.value) == str(ERRORS[index])


def test_an_answer_follows_all_that_was_told_before(talk):
    async def script(channel, notes):
        for number in range(3):
            channel.tell(note, number)
        await channel.call(echo, None)
        return notes

    assert talk(script) == [0, 1, 2]


def test_a_call_is_one_frame_of_json_and_fails_when_the_other_end_goes():
    async def main():
        channel, (ours, theirs) = SocketChannel(), socket.socketpair()
        await channel.open(ours)
        call = asyncio.create_task(channel.call(echo, "a"))
        with theirs:
            frame = await asyncio.to_thread(theirs.recv, 1024)
        assert json.loads(frame[4:]) == {"name": "echo", "arguments": ["a"], "id": 0}
        with pytest.raises(NodeDownError):
            await call

    asyncio.run(main())


def test_every_node_command_is_in_the_closed_set():
    public = {
        function
        for module in (node_commands, gate, loading)
        for name, function in inspect.getmembers(module, inspect.iscoroutinefunction)
        if not name.startswith("_") and function.__module__ == module.__name__
    }
    assert public == set(node_commands.COMMANDS)
