"""Faults. Each is a context manager: it strikes, sees that it took effect, and is undone."""

from contextlib import contextmanager

from tests.chaos.network import CLIENTS
from tests.support.waiting import wait_until


@contextmanager
def kill(nodes, victim):
    victim.kill()
    nodes.wait_until_left_out(victim)
    yield
    victim.start()


@contextmanager
def kill_the_others(nodes, survivor):
    with _all_killed(nodes.others(survivor)):
        yield


@contextmanager
def kill_all(nodes, _):
    with _all_killed(nodes.members):
        yield


@contextmanager
def terminate(nodes, victim):
    assert victim.terminate() == 0
    nodes.wait_until_left_out(victim)
    yield
    victim.start()


@contextmanager
def pause(nodes, victim):
    victim.pause()
    nodes.wait_until_left_out(victim)
    yield
    victim.resume()


@contextmanager
def pause_the_others(nodes, survivor):
    for server in nodes.others(survivor):
        server.pause()
    yield
    for server in nodes.others(survivor):
        server.resume()


@contextmanager
def replace(nodes, victim):
    """By an empty node at another address, which gets a new id."""
    victim.kill()
    nodes.wait_until_left_out(victim)
    nodes.members.remove(victim)
    yield
    nodes.add()
    nodes.remove(victim)


@contextmanager
def replace_in_place(nodes, victim):
    """By an empty node at the same address, which inherits the id."""
    victim.kill()
    nodes.wait_until_left_out(victim)
    nodes.members.remove(victim)
    yield
    nodes.add(port=victim.port)


@contextmanager
def isolate(nodes, victim):
    """Clients still reach it, and it still believes that it leads."""
    others = nodes.others(victim)
    with _cut(nodes, [(o, victim) for o in others] + [(victim, o) for o in others]):
        nodes.wait_until_left_out(victim)
        yield


@contextmanager
def unplug(nodes, victim):
    nodes.network.drop(CLIENTS, victim.host)
    with isolate(nodes, victim):
        yield


@contextmanager
def deafen(nodes, victim):
    with _cut(nodes, [(other, victim) for other in nodes.others(victim)]):
        nodes.wait_until_left_out(victim)
        yield


@contextmanager
def mute(nodes, victim):
    with _cut(nodes, [(victim, other) for other in nodes.others(victim)]):
        nodes.wait_until_left_out(victim)
        yield


@contextmanager
def block_calls_to(nodes, victim):
    """Its own calls, and so its heartbeats, still get through."""
    with _cut(nodes, [(other, victim) for other in nodes.others(victim)], calls_only=True):
        yield


@contextmanager
def block_calls_from(nodes, victim):
    """The others can still fetch from it."""
    with _cut(nodes, [(victim, other) for other in nodes.others(victim)], calls_only=True):
        yield


@contextmanager
def cut_one_link(nodes, victim):
    """The third node still reaches both."""
    other = nodes.others(victim)[0]
    with _cut(nodes, [(victim, other), (other, victim)]):
        yield


@contextmanager
def _all_killed(servers):
    for server in servers:
        server.kill()
    yield
    for server in servers:
        server.start(wait=False)
    for server in servers:
        server.wait_until_ready()


@contextmanager
def _cut(nodes, links, *, calls_only=False):
    for source, target in links:
        nodes.network.drop(source.host, target.host, port=target.port if calls_only else None)
    wait_until(nodes.network.packets_dropped, "the cut to lose a packet")
    yield
    nodes.network.heal()
