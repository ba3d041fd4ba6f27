"""A machine with a disk, and the process on it that runs the shipping `Node`."""

import copy
from contextlib import contextmanager
from contextvars import copy_context
from random import Random

from tests.simulation.loop import Owner
from tests.simulation.network import Network
from tests.simulation.plan import SECOND_DIRECTORY
from tests.simulation.violation import Violation
from tests.support.memory_disk import MemoryDisk
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import NodeRemovedError, StartupError
from tinybroker.node.node import Node
from tinybroker.ports import Ports
from tinybroker.ports.clock import Clock

_CALENDAR_MS = 1_800_000_000_000
_PORT = 9092


class VirtualClock(Clock):
    def __init__(self, skew_ms):
        super().__init__()
        self._skew_ms = skew_ms

    def monotonic_ms(self):
        return int(self._loop.now_ms)

    def wall_ms(self):
        return _CALENDAR_MS + self._skew_ms + int(self._loop.now_ms)

    def call_later(self, delay_ms, callback):
        loop = self._loop
        return loop.at(loop.now_ms + max(delay_ms, 0.01), copy_context(), callback)


class InlineWorkers:
    """Work takes effect at some moment while its caller waits, even if that is cancelled."""

    def __init__(self, process, random, mean_ms):
        self.mean_ms = mean_ms
        self._process = process
        self._random = random
        self._begun = {}

    async def run(self, work):
        done = self._process.loop.create_future()
        self._begun[done] = work
        self._later(self._work, done)
        return await done

    def close(self):
        for done in list(self._begun):
            self._work(done)

    def _later(self, callback, *arguments):
        loop = self._process.loop
        delay_ms = self._random.expovariate(2 / self.mean_ms)
        loop.at(loop.now_ms + delay_ms, self._process.context, callback, *arguments)

    def _work(self, done):
        if done in self._begun:
            try:
                self._later(self._finish, done, done.set_result, self._begun.pop(done)())
            except Exception as error:
                self._later(self._finish, done, done.set_exception, error)

    def _finish(self, done, settle, outcome):
        if not done.done():
            self._process.touch()
            settle(outcome)


class Process(Owner):
    def __init__(self, world, host, disk, *, skew_ms=0):
        super().__init__(world.loop, host)
        random = Random(world.random.getrandbits(64))
        self.ports = Ports(
            VirtualClock(skew_ms),
            disk,
            Network(world.wires, self, host),
            InlineWorkers(self, random, world.plan.disk_ms),
            random,
        )
        self.node = None
        self.ready = False
        self.stopping = False
        self._touched = world.touched
        world.processes.append(self)

    def touch(self):
        """Have the monitor look at this process when the instant ends."""
        self._touched[self] = None

    def spawn(self, coroutine):
        task = self.loop.create_task(coroutine, context=self.context)
        task.add_done_callback(self._ended, context=self.context)
        return task

    def _ended(self, task):
        if not task.cancelled() and task.exception() is not None:
            self.loop.fail(task.exception())


class Machine:
    """`process` is None while nothing runs. A node's id is its machine's number."""

    def __init__(self, world, number):
        self.id = number
        self.host = f"n{number}"
        self.address = Address(self.host, _PORT)
        self.disk = MemoryDisk(lambda: _CALENDAR_MS + int(world.loop.now_ms))
        self.process = None
        self.founder = number == 1  # its command names nobody to join
        self.powered = True
        self.wants_restart = False
        self.retired = False
        self.removable = False
        self.had_disk_trouble = False
        self._directory_failed = False
        self._world = world
        self._skew_ms = world.random.randint(-2000, 2000)
        world.wires.machines[self.host] = self

    def __repr__(self):
        return self.host

    @property
    def services(self):
        """Those of a running node that belongs to a cluster, or None."""
        node = self.process and self.process.node
        return node.services if node and hasattr(node.services, "replicas") else None

    def start(self):
        """Start the node unless it runs."""
        if self.process is not None or self.retired:
            return
        self.wants_restart = False
        self._world.note("start %s", self)
        process = self.process = Process(self._world, self.host, self.disk, skew_ms=self._skew_ms)
        if not self.powered:
            self.powered = True
            self._world.wires.changed()
        process.spawn(self._run(process))

    def stop(self):
        """As SIGTERM does. The process is gone a little later."""
        process = self.process
        if process is not None and process.ready and not process.stopping:
            self._world.note("stop %s", self)
            process.stopping = True
            process.spawn(self._stop(process))

    def kill(self):
        self._world.note("kill %s", self)
        self._end(powered=True)

    def lose_power(self):
        self._world.note("power loss on %s", self)
        self._end(powered=False)
        self.powered = False
        self.disk.power_loss(self._world.random)

    def wipe(self):
        self._world.note("wipe %s", self)
        self._end(powered=True)
        self.disk.wipe()
        self._world.quorum.keys.pop(self, None)

    def pause(self):
        """As SIGSTOP does. Returns the function that lets the process go on."""
        self._world.note("pause %s", self)
        process = self.process
        process.freeze()

        def resume():
            if self.process is process:
                self._world.note("resume %s", self)
                process.thaw()

        return resume

    def fill_disk(self):
        self._world.note("the disk of %s is full", self)
        self.disk.full = self.had_disk_trouble = True

        def free():
            self._world.note("the disk of %s has room", self)
            self.disk.full = False

        return free

    def fail_second_directory(self):
        """Its replicas stay offline until a restart, which is part of the repair."""
        self._world.note("the second directory of %s fails", self)
        self.had_disk_trouble = self._directory_failed = True
        self.disk.fail(SECOND_DIRECTORY)

        def repair():
            self.kill()
            self._repair_directory()
            self.start()

        return repair

    def swap_second_disk(self):
        self._world.note("%s gets an empty second disk", self)
        self._end(powered=True)
        self._repair_directory()
        if self.disk.exists(SECOND_DIRECTORY):
            self.disk.remove_tree(SECOND_DIRECTORY)
            self.disk.sync_dir("/")

    def at_disk_step(self, steps, action):
        """Call `action`, which may end the process, just before one of its next disk writes."""
        disk = self.disk

        def step():
            nonlocal steps
            steps -= 1
            if steps == 0:
                disk.before_change = None
                # The victim runs to the end of its callback, unheard, on a disk that is discarded.
                process, self.disk = self.process, copy.deepcopy(disk)
                action()
                if self.process is process:
                    self.disk = disk

        disk.before_change = step

    @contextmanager
    def inspected(self):
        """The monitor's reads must not meet a fault before the node does."""
        disk = self.disk
        hook, disk.before_change = disk.before_change, None
        if self._directory_failed:
            disk.repair(SECOND_DIRECTORY)
        yield
        disk.before_change = hook
        if self._directory_failed:
            disk.fail(SECOND_DIRECTORY)

    def _repair_directory(self):
        self._directory_failed = False
        self.disk.repair(SECOND_DIRECTORY)

    def _end(self, *, powered):
        process, self.process = self.process, None
        self.disk.before_change = None
        self.disk.kill()
        if process is not None:
            process.freeze()
            process.ports.network.die(powered=powered)

    async def _run(self, process):
        world = self._world
        own = {"node.id": self.id, "listeners": f"PLAINTEXT://{self.address}"}
        others = [m.address for m in world.members if m is not self]
        node = process.node = Node(
            BrokerConfig.parse(world.plan.settings | own),
            process.ports,
            join=() if self.founder else others,
            may_found=self.founder,
        )
        node.dispatcher.interceptor = world.events.tap(self)
        try:
            await node.bind()
            await node.start()
            process.ready = True
            process.touch()
            error = await node.crashed
        except Exception as raised:
            error = raised
        if self.process is process:
            self._exited(error)

    async def _stop(self, process):
        await process.node.stop()
        if self.process is process and not process.node.crashed.done():
            self._world.note("%s has stopped", self)
            self.wants_restart = True
            self._end(powered=True)

    def _exited(self, error):
        self._world.note("%s exits: %s", self, error)
        self.wants_restart = True
        self._end(powered=True)
        if isinstance(error, NodeRemovedError) and self.removable:
            self.retired = True
        elif not (isinstance(error, StartupError) and "No space left" in str(error)):
            self._world.loop.fail(Violation.of("crash", f"{self} stopped itself", error))
