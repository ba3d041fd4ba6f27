import sys

from tests.support.processes import run

_PROGRAM = """
import asyncio, gc, weakref
from tinybroker.server.node import collector

class Knot:
    pass

async def main():
    collector._INTERVAL_S = 0
    collector.pace_collector()
    knot = Knot()
    knot.itself = knot
    freed = asyncio.Event()
    weakref.finalize(knot, freed.set)
    gc.collect()
    del knot
    heap = [[] for _ in range(500_000)]
    print(freed.is_set())
    await freed.wait()

asyncio.run(main())
"""


def test_old_garbage_goes_in_a_turn_of_its_own_and_not_while_the_heap_grows():
    assert run([sys.executable, "-c", _PROGRAM]).stdout == "False\n"


_OLD_GARBAGE = """
import asyncio, weakref
from tinybroker.server.node import collector

class Knot:
    pass

async def passes(count):
    for _ in range(count):
        await asyncio.sleep(0.001)

async def main():
    collector._INTERVAL_S = collector._SHORTEST_FULL_INTERVAL_S = collector._LONG_PASS_S = 0
    collector.pace_collector()
    old = Knot()
    old.itself = old
    await passes(3)
    new = Knot()
    new.itself = new
    references = weakref.ref(old), weakref.ref(new)
    del old, new
    await passes(3)
    print([each() is None for each in references])
    collector._LONG_PASS_INTERVAL_S = 0
    await passes(3)
    print([each() is None for each in references])

asyncio.run(main())
"""


def test_where_a_full_pass_is_long_only_new_garbage_goes_until_one_is_due():
    assert run([sys.executable, "-c", _OLD_GARBAGE]).stdout == "[False, True]\n[True, True]\n"
