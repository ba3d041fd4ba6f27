"""One seed of a long run. A worker process that was not forked can import it from here."""

import gc
import time
import traceback
from contextlib import nullcontext

from tests.simulation.mutations import MUTATIONS
from tests.simulation.random_run import run_seed
from tests.simulation.violation import Violation


def attempt_seed(seed, *, trace, mutation):
    started_s = time.process_time()
    try:
        with MUTATIONS[mutation].applied() if mutation else nullcontext():
            outcome = run_seed(seed, print if trace else None)
    except Exception as error:
        brief = isinstance(error, Violation) and not (trace and error.__cause__)
        outcome = str(error) if brief else traceback.format_exc()
    gc.collect()
    gc.freeze()  # what is left are modules and caches, which the next collection need not visit
    return seed, outcome, time.process_time() - started_s
