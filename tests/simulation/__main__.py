"""Run many seeds, or replay one: `python -m tests.simulation --seeds 0:2000 --jobs 2`."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial

from tests.simulation.attempt import attempt_seed
from tests.simulation.mutations import MUTATIONS
from tests.simulation.random_run import replay_command


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument(
        "--seeds", type=_seeds, required=True, help="N, or A:B for A to B - 1; commas join several"
    )
    parser.add_argument("--jobs", type=int, default=1, help="processes to run them in")
    parser.add_argument("--trace", action="store_true", help="print faults and the nodes' logs")
    parser.add_argument("--break", dest="mutation", choices=MUTATIONS, help="break one rule")
    options = parser.parse_args()
    attempt = partial(attempt_seed, trace=options.trace, mutation=options.mutation)
    failed, faults, totals = [], Counter(), Counter()
    with ProcessPoolExecutor(options.jobs) if options.jobs > 1 else nullcontext() as pool:
        results = (pool.map if pool else map)(attempt, options.seeds)
        for done, (seed, outcome, cpu_s) in enumerate(results, 1):
            totals["cpu_s"] += cpu_s
            if isinstance(outcome, str):
                failed.append(seed)
                mutation = f" --break {options.mutation}" if options.mutation else ""
                print(f"seed {seed} FAILED: {outcome}\n  {replay_command(seed)}{mutation}")
            else:
                faults.update(outcome.faults)
                totals.update(acks=outcome.acknowledged, commits=outcome.transactions)
                totals.update(simulated_s=outcome.duration_ms / 1000)
            if done % 100 == 0 or done == len(options.seeds):
                cost = f"{totals['cpu_s'] / done:.2f} s of CPU a seed"
                print(f"{done} seeds, {len(failed)} failed, {cost}")
            sys.stdout.flush()
    print(f"{totals['simulated_s']:.0f} simulated seconds, {totals['acks']} acknowledged batches,")
    print(f"{totals['commits']} committed transactions, and these faults: {dict(faults)}")
    return f"failed seeds: {failed}" if failed else 0


def _seeds(text):
    spans = (each.partition(":") for each in text.split(","))
    return [n for first, _, end in spans for n in range(int(first), int(end or int(first) + 1))]


if __name__ == "__main__":
    sys.exit(main())
