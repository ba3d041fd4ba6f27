import asyncio
import socket
import threading

import pytest

from tinybroker.ports.resolver import Resolver


def test_a_name_that_hangs_is_looked_up_once_and_holds_up_no_other(monkeypatch):
    asked, released = [], threading.Event()

    def getaddrinfo(host, *_, **__):
        asked.append(host)
        if host == "dead":
            released.wait(60)
            raise socket.gaierror("no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.2", 0))]

    async def scenario():
        resolver = Resolver()
        given_up, *waiting = (asyncio.create_task(resolver.resolve("dead")) for _ in range(100))
        await asyncio.sleep(0)
        given_up.cancel()
        assert await resolver.resolve("live") == ["127.0.0.2"]
        assert await resolver.resolve("::1") == ["::1"]
        released.set()
        for each in waiting:
            with pytest.raises(socket.gaierror):
                await each

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    asyncio.run(scenario())
    assert sorted(asked) == ["dead", "live"]
