"""Worker threads' stand-in, for tests that run on one thread."""


class InlineWorkers:
    """Does the work in the caller's turn of the loop, and counts it in `runs`."""

    runs = 0

    async def run(self, work):
        self.runs += 1
        return work()

    run_isolated = run

    def close(self):
        pass
