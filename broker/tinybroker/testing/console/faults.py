"""The console's Faults screen: the controls of `Cluster` and `Node`, as buttons."""

import threading
from collections.abc import Callable
from functools import partial

from tinybroker.console.calls import ConsoleCall, ConsoleRoute, Json
from tinybroker.console.sessions import ConsoleSession
from tinybroker.errors import ArgumentError, CrashError
from tinybroker.local import operations
from tinybroker.testing.console.demo import DemoLoad
from tinybroker.testing.node import Node
from tinybroker.testing.running import RunningCluster

_MOST_SECONDS = 100 * 365 * 86_400

# What each button does to a node, and what the timeline then says of it.
_ACTIONS: dict[str, tuple[Callable[[Node], None], str]] = {
    "kill": (Node.kill, "killed node {}"),
    "restart": (Node.restart, "started node {}"),
    "wipe": (Node.wipe, "killed node {} and deleted its data"),
    "pause": (Node.pause, "paused node {}"),
    "resume": (Node.resume, "let node {} run again"),
    "isolate": (lambda n: n._set("isolated", isolated=True), "cut node {} off from the others"),
    "reconnect": (lambda n: n._set("reconnected", isolated=False), "reconnected node {}"),
    "fill_disk": (Node.fill_disk, "filled the disk of node {}"),
    "free_disk": (Node.free_disk, "freed the disk of node {}"),
}


class FaultPanel:
    """With `crash_is_fatal`, a crash that a button reports is also raised to the owner."""

    def __init__(self, running: RunningCluster, crash_is_fatal: bool) -> None:
        self._running = running
        self._supervisor = running.supervisor
        self._crash_is_fatal = crash_is_fatal
        self._demo: DemoLoad | None = None
        self._demo_lock = threading.Lock()
        controls = {"break_node": self._break_node, "heal": self._heal, "advance": self._advance}
        self.routes = {
            name: ConsoleRoute(partial(self._control, control), changes=True)
            for name, control in controls.items()
        } | {"faults": ConsoleRoute(self._state), "demo": ConsoleRoute(self._set_demo, True)}

    def problems(self) -> dict[int, list[str]]:
        return {node.id: node.problems for node in self._supervisor.nodes if not node.removed}

    def rest(self) -> None:
        if self._demo is not None:
            self._demo.stop()

    def _state(self, call: ConsoleCall) -> Json:
        return {
            "nodes": [{"id": node, "problems": each} for node, each in self.problems().items()],
            "skipped_ms": sum(skip.by_ms for skip in self._supervisor.skips),
            "demo": self._demo and self._demo.state(),
        }

    def _control(self, control: Callable[[ConsoleCall], None], call: ConsoleCall) -> Json:
        try:
            control(call)
        except CrashError as error:
            if self._crash_is_fatal:
                self._supervisor.history.unreported_crashes.append(str(error))
            raise
        return self._state(call)

    def _break_node(self, call: ConsoleCall) -> None:
        act, words = _ACTIONS[call.choice("action", _ACTIONS)]
        node_id = call.number("node")
        node = next((each for each in self._supervisor.nodes if each.id == node_id), None)
        if node is None or node.removed:
            raise ArgumentError(f"there is no node {node_id}")
        with call.watch.timeline.noting(f"You {words.format(node_id)}."):
            act(self._running.public_node(node))

    def _heal(self, call: ConsoleCall) -> None:
        with call.watch.timeline.noting("You undid every fault."):
            self._supervisor.run(operations.heal(self._supervisor), "heal the cluster")
        self._running.note_change("the cluster was healed")

    def _advance(self, call: ConsoleCall) -> None:
        seconds = call.number("seconds", least=1, most=_MOST_SECONDS)
        with call.watch.timeline.noting(f"You advanced the clock by {seconds:,} s."):
            advance = operations.advance_clock(self._supervisor, seconds * 1000)
            self._supervisor.run(advance, "advance the clock")
        self._running.note_change(f"the clock was advanced by {seconds} s")

    def _set_demo(self, call: ConsoleCall) -> Json:
        acks = call.choice("acks", ("all", "1", "stop"))
        with self._demo_lock:
            self.rest()
            if acks != "stop":
                self._demo = DemoLoad(call.session, ConsoleSession(call.session.directory), acks)
        return self._state(call)
