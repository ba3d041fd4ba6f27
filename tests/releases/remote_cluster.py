"""A `Cluster` of an earlier release, in a process of its own.

Run as a program, this file evaluates one expression for each line of input and prints the result
as JSON. It imports nothing of the tests, since those are written for today's code.
"""

import json
import os
import subprocess
import sys


class RemoteCluster:
    def __init__(self, release, **options):
        self._child = subprocess.Popen(
            [sys.executable, __file__, json.dumps(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **release.env},
        )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self._child:
            if failure:
                self._child.kill()
        assert failure or self._child.returncode == 0

    def evaluate(self, expression):
        """In the expression, `cluster` is the cluster and `tinybroker` the release's package."""
        print(expression, file=self._child.stdin, flush=True)
        answer = self._child.stdout.readline()
        assert answer, f"the release failed at {expression}"
        return json.loads(answer)


if __name__ == "__main__":
    import tinybroker

    with tinybroker.Cluster(**json.loads(sys.argv[1])) as cluster:
        for line in sys.stdin:
            print(json.dumps(eval(line)), flush=True)
