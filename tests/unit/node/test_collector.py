import sys

from tests.support.processes import run

_PROGRAM = """
import asyncio, gc, weakref
from tinybroker.node import collector

class Knot:
    pass

async def main():
    collector._SHORTEST_INTERVAL_S = 0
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
