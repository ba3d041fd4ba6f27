"""A machine with a disk, and the process on it that runs the shipping `BrokerServer`."""

import copy
from contextlib import contextmanager
from random import Random

from tests.simulation.loop import Owner
from tests.simulation.network import Network
from tests.simulation.plan import MOST_SKEW_MS, SECOND_DIRECTORY
from tests.simulation.violation import Violation
from tests.support.clock import START_MS, FakeClock
from tests.support.loop_guard import blocking_caller
from tests.support.memory_disk import MemoryDisk
from tinybroker.config.address import Address
from tinybroker.config.broker import BrokerConfig
from tinybroker.errors import NodeRemovedError, StartupError
from tinybroker.ports import Ports
from tinybroker.server.node.broker_server import BrokerServer

_PORT = 9092


class SimulatedWorkers:
    """Work takes effect at some moment while its caller waits, even if that is cancelled."""

    def __init__(self, process, random, mean_ms):
        self.mean_ms = mean_ms
        self._process = process
        self._random = random
        self._begun = {}
        self.is_working = False

    async def run(self, work):
        done = self._process.loop.create_future()
        self._begun[done] = work
        self._later(self._work, done)
        return await done

    run_isolated = run

    def close(self):
        for done in list(self._begun):
            self._work(done)

    def _later(self, callback, *arguments):
        loop = self._process.loop
        delay_ms = self._random.expovariate(2 / self.mean_ms)
        loop.at(loop.now_ms + delay_ms, self._process.context, callback, *arguments)

    def _work(self, done):
        if done in self._begun:
            self.is_working = True
            try:
                self._later(self._finish, done, done.set_result, self._begun.pop(done)())
            except Exception as error:
                self._later(self._finish, done, done.set_exception, error)
            finally:
                self.is_working = False

    def _finish(self, done, resolve, outcome):
        if not done.done():
            self._process.touch()
            resolve(outcome)


class Process(Owner):
    def __init__(self, world, host, machine=None, *, skew_ms=0):
        super().__init__(world.loop, host)
        random = Random(world.random.getrandbits(64))
        self.ports = Ports(
            FakeClock(world.loop, skew_ms=skew_ms),
            machine and machine.disk,
            Network(world.wires, self, host),
            SimulatedWorkers(self, random, world.plan.disk_ms),
            random,
        )
        self.ports.clock.call_later = world.loop.after
        self.machine = machine
        self.node = None
        self.ready = False
        self.stopping = False
        self._touched = world.touched
        world.processes.append(self)
        if machine is not None:
            disk, cold_share = machine.disk, random.choice((0, 0.02, 0.5))
            disk.is_cold = lambda: random.random() < cold_share
            disk.before_waiting = lambda: self._check_waiting()
            disk.on_in_use = lambda path: world.fail("a file is still open", f"on {host}: {path}")

    def _check_waiting(self):
        if not self.ports.workers.is_working and (caller := blocking_caller()):
            self.loop.fail(Violation("the loop waits for the disk", f"on {self.name}: {caller}"))

    def touch(self):
        """Have the monitor look at this process when the instant ends."""
        self._touched[self.machine] = None

    def spawn(self, coroutine):
        task = self.loop.create_task(coroutine, context=self.context)
        task.add_done_callback(self._ended, context=self.context)
        return task

    def _ended(self, task):
        if not task.cancelled() and task.exception() is not None:
            self.loop.fail(task.exception())


class Machine:
    """`process` is None while nothing runs. A node's id is its machine's number.

    A node that ends by itself fails the run, but for a `StartupError` that `world.on_refusal`
    accepts. If `may_refuse` is set, any such error is only kept in `refusal`.
    """

    def __init__(self, world, number, host=None):
        self.id = number
        self.host = host or f"n{number}"
        self.address = Address(self.host, _PORT)
        self.disk = MemoryDisk(
            lambda: START_MS + int(world.loop.now_ms),
            windows=world.plan.windows_files,
            ignores_case=world.plan.ignores_case,
        )
        self.process = None
        self.founder = number == 1  # its command names nobody to join
        self.join = None  # the machines that its command names; by default, all at its first start
        self.settings = {}  # its own, over those of the plan
        self.may_refuse = False
        self.refusal = None
        self.powered = True
        self.wants_restart = False
        self.retired = False
        self.removable = False
        self.had_disk_trouble = False
        self.directory_failed = False
        self._world = world
        self._skew_ms = world.random.randint(-MOST_SKEW_MS, MOST_SKEW_MS)
        world.wires.machines[self.host] = self

    def __repr__(self):
        return self.host

    @property
    def components(self):
        """Those of a running node that belongs to a cluster, or None."""
        node = self.process and self.process.node
        return node.components if node and node.has_id else None

    def leader_epoch(self, partition):
        """The one that its node knows of."""
        topic = self.components and self.components.metadata.image.topics.get(partition[0])
        return topic.partitions[partition[1]].leader_epoch if topic else 0

    def start(self):
        """Start the node unless it runs."""
        if self.process is not None or self.retired:
            return
        self.wants_restart, self.refusal = False, None
        self.join = self.join or self._world.members
        self._world.note("start %s", self)
        process = self.process = Process(self._world, self.host, self, skew_ms=self._skew_ms)
        if not self.powered:
            self.powered = True
            self._world.wires.changed()
        process.spawn(self._run(process))

    def stop(self):
        """As SIGTERM does. The process is gone a little later."""
        process = self.process
        if process is not None and process.node and not process.stopping:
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
        self._world.quorum.forget(self)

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

    def fill_disk(self, room_bytes=None):
        """With `room_bytes`, that much is left, and what the node deletes is its to use again."""
        self._world.note("the disk of %s is full, but for %s bytes", self, room_bytes)
        self.had_disk_trouble = True
        if room_bytes is None:
            self.disk.full = True
        else:
            self.disk.capacity = self.disk.used_bytes + room_bytes

        def free():
            self._world.note("the disk of %s has room", self)
            self.disk.full, self.disk.capacity = False, None

        return free

    def damage(self, path, *, empty=False):
        """Flip one bit of a file, or empty it."""
        self._world.note("%s on %s %s", path, self, "is emptied" if empty else "has a flipped bit")
        self.had_disk_trouble = True
        data, random = bytearray(b"" if empty else self.disk.content(path)), self._world.random
        if data:
            data[random.randrange(len(data))] ^= 1 << random.randrange(8)
        self.disk.overwrite(path, data)

    def remove_folder(self, path):
        """As an operator does to repair a replica. The node must not be running."""
        self._world.note("%s is removed from %s", path, self)
        self.disk.remove_tree(path)
        self.disk.sync_dir(path.rpartition("/")[0] or "/")

    def step_clock(self, step_ms):
        self._world.note("the clock of %s steps by %d ms", self, step_ms)
        self._skew_ms += step_ms
        if self.process is not None:
            self.process.ports.clock.skew_ms = self._skew_ms

    def fail_second_directory(self):
        """Its replicas stay offline until a restart, which is part of the repair."""
        self._world.note("the second directory of %s fails", self)
        self.had_disk_trouble = self.directory_failed = True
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
        if self.directory_failed:
            disk.repair(SECOND_DIRECTORY)
        yield
        disk.before_change = hook
        if self.directory_failed:
            disk.fail(SECOND_DIRECTORY)

    def _repair_directory(self):
        self.directory_failed = False
        self.disk.repair(SECOND_DIRECTORY)

    def _end(self, *, powered):
        self._world.replicas.note_end(self)
        process, self.process = self.process, None
        self.disk.before_change = None
        self.disk.kill()
        if process is not None:
            process.freeze()
            process.ports.network.die(powered=powered)

    async def _run(self, process):
        world = self._world
        own = {"node.id": self.id, "listeners": f"PLAINTEXT://{self.address}"}
        if "replica.selector.class" in world.plan.settings:
            own["broker.rack"] = f"rack-{self.id}"
        others = [m.address for m in self.join if m.id != self.id]
        node = process.node = BrokerServer(
            BrokerConfig.parse(world.plan.settings | own | self.settings),
            process.ports,
            join=() if self.founder else others,
            may_found=self.founder,
        )
        node.dispatcher.interceptor = world.events.tap(self, node)
        try:
            await node.bind()
            await node.start()
            process.ready = True
            process.touch()
            error = await node.crashed
        except Exception as raised:
            error = raised
            if process.stopping and not node.crashed.done():
                return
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
        elif isinstance(error, StartupError) and self.may_refuse:
            self.wants_restart, self.refusal = False, error
        elif not (isinstance(error, StartupError) and self._world.on_refusal(self, str(error))):
            self._world.loop.fail(Violation.of("crash", f"{self} stopped itself", error))
