"""`python -m tools.codegen [NAME...]` regenerates the named messages, or all of them."""

import fcntl
import sys

from tools.codegen.generate import MESSAGES, generate
from tools.codegen.sources import KAFKA_SCHEMA_LIST, kafka_schemas, own_schemas


def main(names: list[str]) -> int:
    # One run at a time, or one with an older view of the schemas would remove another's output.
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        kafka, own = kafka_schemas(), own_schemas()
        problems = [f"{name}: also in {KAFKA_SCHEMA_LIST.name}" for name in own if name in kafka]
        problems += generate({**own, **kafka}, MESSAGES, names)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
