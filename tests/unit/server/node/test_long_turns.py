import sys

from tests.support.processes import run

_PROGRAM = """
import asyncio, logging, time
from contextlib import closing
from types import SimpleNamespace
from tinybroker.server.network.request_context import RequestContext
from tinybroker.server.node.long_turns import LongTurnLog
from tinybroker.server.node.system import new_event_loop

__name__ = "tinybroker.example"

def handle(context):
    until_s = time.thread_time() + 0.12
    while time.thread_time() < until_s:
        pass

async def main():
    logging.basicConfig(level=logging.WARNING)
    context = RequestContext(SimpleNamespace(client_host="10.0.0.1"), 2, 0, 0)
    context.client_id = "slow"
    with closing(LongTurnLog()):
        handle(context)
        await asyncio.sleep(0.03)
    time.sleep(0.11)  # an alarm that was left would end the process

asyncio.Runner(loop_factory=new_event_loop).run(main())
"""


def test_a_long_turn_is_logged_with_its_request_and_its_place():
    (line,) = run([sys.executable, "-c", _PROGRAM]).stderr.splitlines()
    assert "A turn of the event loop took" in line
    assert "for API key 2 of 'slow' at 10.0.0.1, in tinybroker.example.handle:" in line
