"""A simulated cluster, and the running of a script on it."""

import asyncio
import gc
import logging
from contextlib import ExitStack, contextmanager
from random import Random
from unittest.mock import patch

from tests.simulation.events import Events
from tests.simulation.loop import OWNER, Loop, Owner
from tests.simulation.machine import Machine, Process
from tests.simulation.network import Wires
from tests.simulation.quorum_monitor import QuorumMonitor
from tests.simulation.replica_monitor import ReplicaMonitor
from tests.simulation.violation import Violation
from tinybroker.ports.tasks import Tasks

CLIENTS = "clients"
_LOOK_EVERY_MS = 50


class World:
    """Scripts and clients run in one process of their own, on the host `CLIENTS`."""

    def __init__(self, loop, seed, plan, trace):
        self.loop = loop
        self.plan = plan
        self.random = Random(seed)
        self.wires = Wires(
            loop, Random(self.random.getrandbits(64)), plan.latency_ms, plan.refusal_ms
        )
        self.machines = []
        self.copies = []
        self.processes = []
        self.touched = {}
        self.outside = Process(self, CLIENTS)
        self.clock = self.outside.ports.clock
        self.tasks = Tasks(self.clock, loop.fail)
        self.events = Events(self)
        self.quorum = QuorumMonitor(self)
        self.replicas = ReplicaMonitor(self)
        self.on_refusal = lambda machine, message: machine.disk.full and "No space" in message
        self._trace = trace
        loop.after_instant = self._observe

    @property
    def image(self):
        """The newest metadata that any node has applied."""
        return self.quorum.image

    @property
    def members(self):
        return [machine for machine in self.machines if not machine.retired]

    @property
    def controller(self):
        """The winner of the latest election, dead or alive."""
        return self.quorum.latest_winner

    def machine(self, node_id):
        return self.machines[node_id - 1]

    def others(self, *machines):
        return [machine for machine in self.members if machine not in machines]

    def state(self, partition):
        topic, index = partition
        return self.image.topics[topic].partitions[index]

    def leader(self, partition):
        leader_id = self.state(partition).leader
        return self.machine(leader_id) if leader_id >= 0 else None

    def log(self, machine, partition):
        topic, index = partition
        components = machine.components
        return components and components.store.get(self.image.topics[topic].id, index)

    def add_machine(self):
        self.machines.append(Machine(self, len(self.machines) + 1))
        return self.machines[-1]

    def add_copy(self, original):
        """A machine at a new address, with a copy of another's disk. It is none of `members`."""
        copy = Machine(self, original.id, f"{original.host}-copy{len(self.copies) + 1}")
        copy.disk, copy.may_refuse = original.disk.copy(), True
        copy.founder, copy.join, copy.settings = original.founder, original.join, original.settings
        self.copies.append(copy)
        return copy

    def cut(self, sources, targets, *, both_ways=True):
        """Cut the links between machines, or `CLIENTS`. Returns the function that heals them."""
        self.note("cut %s %s %s", sources, "<->" if both_ways else "->", targets)
        links = _links(sources, targets) + (_links(targets, sources) if both_ways else [])
        return self._undoing([self.wires.cut(*link) for link in links], sources, targets)

    def delay(self, sources, targets, delay_ms):
        self.note("delay %s -> %s by %d ms", sources, targets, delay_ms)
        undos = [self.wires.delay(*link, delay_ms) for link in _links(sources, targets)]
        return self._undoing(undos, sources, targets)

    def isolate(self, machine):
        """From the other nodes. Clients still reach it."""
        return self.cut([machine], self.others(machine))

    async def suspend(self, duration_ms):
        """Freeze every process, this one too, as closing a laptop's lid does."""
        self.note("everything sleeps for %d ms", duration_ms)
        running = [m.process for m in self.machines if m.process and m.process.parked is None]
        lid = Owner(self.loop, "lid")
        for process in [*running, self.outside]:
            process.freeze()
            waking_ms = self.loop.now_ms + duration_ms + self.random.uniform(0, 20)
            self.loop.at(waking_ms, lid.context, process.thaw)
        await self.clock.sleep(duration_ms)

    async def until(self, condition, within_ms=60_000):
        """Say whether `condition()` came true in time."""
        deadline_ms = self.loop.now_ms + within_ms
        while not condition():
            if self.loop.now_ms >= deadline_ms:
                return False
            await self.clock.sleep(_LOOK_EVERY_MS)
        return True

    def fail(self, kind, detail):
        self.note("VIOLATION %s: %s", kind, detail)
        self.loop.fail(Violation(kind, detail))

    def note(self, text, *arguments, who="*"):
        if self._trace is not None:
            self._trace(f"{self.loop.now_ms:10.1f} {who:3} {text % arguments}")

    def _undoing(self, undos, sources, targets):
        def heal():
            self.note("heal %s, %s", sources, targets)
            while undos:
                undos.pop()()

        return heal

    def _observe(self):
        if self.touched:
            touched = list(self.touched)
            self.touched.clear()
            for machine in touched:
                components = machine and machine.components
                if components and self.quorum.observe(machine, components):
                    self.outside.context.run(self.replicas.observe, machine, components)

    def close(self):
        """Unwind every coroutine now, so that none is left for the garbage collector."""
        failure = self.loop.failure
        for machine in self.machines + self.copies:
            machine.process = None
        self.tasks.cancel_all()
        for process in self.processes:
            process.ports.network.up = False
            if process.node is not None:
                process.context.run(process.node.abort)
            process.thaw()
        while pending := [task for task in self.loop.tasks if not task.done()]:
            for task in pending:
                task.cancel()
            self.loop.run_ready()
        for task in self.loop.tasks:
            task.cancelled() or task.exception()
        self.loop.failure = failure


def _links(sources, targets):
    hosts = [[getattr(each, "host", each) for each in side] for side in (sources, targets)]
    return [(source, target) for source in hosts[0] for target in hosts[1] if source != target]


class _Logs(logging.Handler):
    """Only a full or failed disk excuses an error, and nothing excuses a traceback."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        world, process = self._world, OWNER.get(None)
        machine = getattr(process, "machine", None)
        if machine is None or machine.process is not process:
            return
        world.note("%s %s", record.levelname, record.getMessage(), who=machine.host)
        if record.levelno >= logging.ERROR and (record.exc_info or not machine.had_disk_trouble):
            cause = record.exc_info[1] if record.exc_info else None
            detail = f"{machine} logged {record.getMessage()!r}"
            world.loop.fail(Violation.of("error logged", detail, cause))


@contextmanager
def _capturing_logs(world, level):
    logger = logging.getLogger("tinybroker")
    before = logger.level, logger.handlers, logger.propagate
    logger.setLevel(level)
    logger.handlers, logger.propagate = [_Logs(world)], False
    try:
        yield
    finally:
        logger.setLevel(before[0])
        logger.handlers, logger.propagate = before[1:]


def simulate(script, plan, *, seed=0, trace=None):
    """Return the result of `await script(world)`, or raise the first violation.

    `trace` is called with a line for each fault, and for each line that a node logs.
    """
    loop = Loop()
    asyncio._set_running_loop(loop)
    gc.disable()  # when it runs is no part of the seed
    try:
        world = World(loop, seed, plan, trace)
        with ExitStack() as stack:
            stack.enter_context(_capturing_logs(world, logging.INFO if trace else logging.ERROR))
            for name, value in plan.constants.items():
                stack.enter_context(patch(name, value))
            main = world.outside.spawn(script(world))
            try:
                loop.run(main.done)
            finally:
                world.close()
    finally:
        gc.enable()
        asyncio._set_running_loop(None)
    if loop.failure is not None:
        raise loop.failure
    return main.result()
