"""Moments at which a fault does the most harm, for scripts to wait for."""

from typing import NamedTuple

ACK = "ack"  # `machine` has acknowledged a write to `partition`
VOTE = "vote"  # `machine` has voted for `other`
CONTROLLER = "controller"  # `machine` has won the quorum's election
METADATA = "metadata"  # `machine` is the first to apply some metadata
VOTER_CHANGE = "voter change"  # `machine`, the controller, is changing the voters
LEADER = "leader"  # `machine` has begun to lead `partition`
EXPANSION = "expansion"  # `machine` proposes to take `other` into the ISR of `partition`
EVICTION = "eviction"  # `machine` proposes to drop `other` from it
END_TXN = "end_txn"  # `machine`, a coordinator, is asked to end a transaction


class Event(NamedTuple):
    kind: str
    machine: object
    partition: tuple | None = None
    other: object = None


class Events:
    def __init__(self, world):
        self._world = world
        self._waiting = {}

    def emit(self, *fields):
        event = Event(*fields)
        for future, (kinds, condition) in list(self._waiting.items()):
            if event.kind in kinds and not future.done() and condition(event):
                future.set_result(event)

    async def next(self, *kinds, within_ms, where=lambda event: True):
        """The next such event, in the instant in which it happens, or None."""
        future = self._world.loop.create_future()
        self._waiting[future] = kinds, where
        try:
            return future.result() if await self._world.clock.wait(future, within_ms) else None
        finally:
            del self._waiting[future]

    def tap(self, machine, node):
        """An interceptor for a node's requests, which only watches."""

        def voted(request, answer):
            granted = not answer.cancelled() and not answer.exception() and answer.result().granted
            if granted and machine.components is node.components:
                self._world.quorum.note_vote(machine, request)
                self.emit(VOTE, machine, None, self._world.machine(request.node_id))

        def intercept(route, call, request):
            answer = route.serve(call, request)
            name = route.api.name
            if name == "quorum_vote" and not request.pre_vote:
                answer.add_done_callback(lambda done: voted(request, done))
            elif name == "end_txn":
                self.emit(END_TXN, machine)
            elif name == "delete_records":
                self._world.replicas.note_deletion(request)
            return answer

        intercept.allows_runs = True
        intercept.call_registry = lambda serve, user_agent, request: serve(request)
        return intercept
