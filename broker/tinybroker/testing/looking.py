"""Looking at a `Cluster`, and waiting for it."""

from tinybroker.client.session import DEFAULT_TIMEOUT
from tinybroker.testing import chores
from tinybroker.testing.base import ClusterBase

_PROBLEMS_SHOWN = 5


class Looking(ClusterBase):
    def wait_until_healthy(self, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Wait until every node is up, and every partition has a leader and a full ISR."""

        def look() -> tuple[bool, None, str]:
            problems = self._supervisor.run(self._problems())
            more = len(problems) - _PROBLEMS_SHOWN
            shown = problems[:_PROBLEMS_SHOWN] + ([f"and {more} more"] if more > 0 else [])
            return not problems, None, "; ".join(shown)

        self._wait("a healthy cluster", look, timeout)

    async def _problems(self) -> list[str]:
        supervisor = self._supervisor
        ready = [member for member in supervisor.members if member.ready and member.connected]
        # A node that an operator removed while it was down is not missed.
        registered = {
            id for ids in await supervisor.on_each(ready, chores.registered) for id in ids
        }
        problems = [
            f"node {node.id} is {affliction}"
            for node in self.nodes
            if node.running or node.id in registered or not ready
            for affliction in node._afflictions()
        ]
        for seen in await supervisor.on_each(ready, chores.problems):
            problems += seen
        if len(set(await supervisor.on_each(ready, chores.metadata_offset))) > 1:
            problems.append("the nodes have not all seen the last change")
        return list(dict.fromkeys(problems))
