"""The faults of a random run. Each undoes itself after a while."""

from tests.simulation.admin import MIXED, PARTITIONS
from tests.simulation.client import OFFSETS, TRANSACTIONS
from tests.simulation.limits import Limits
from tests.simulation.plan import FIRST_DIRECTORY, SECOND_DIRECTORY
from tests.simulation.world import CLIENTS

ALL_PARTITIONS = (*PARTITIONS, OFFSETS, TRANSACTIONS)
_MOST_MACHINES = 6


class Faults:
    """`history` names those that took effect."""

    def __init__(self, world, admin):
        self.history = []
        self._world = world
        self._admin = admin
        self._random = world.random
        self._limits = Limits(world)
        self._undos = {}

    def strike(self, machine):
        """Any fault, on or around this machine."""
        choices = {
            self.crash: 30,
            self.crash_while_writing: 8,
            self.stop: 6,
            self.pause: 9,
            self.isolate: 9,
            self.cut_link: 9,
            self.cut_one_way: 7,
            self.slow_down: 7,
            self.fill_disk: 6,
            self.slow_disk: 3,
            self.reset_connections: 4,
            self.reassign: 5,
            self.change_members: 5,
            self.replace_for_good: 2,
            self.change_topics: 5,
            self.black_out: 2,
        }
        if self._world.plan.has_two_directories:
            choices |= {self.fail_directory: 10, self.swap_disk: 6, self.move_replica: 10}
        self._random.choices(list(choices), list(choices.values()))[0](machine)

    def heal(self):
        for machine in self._world.machines:
            machine.disk.before_change = None
        for undo in list(self._undos):
            self.undo(undo)

    def undo(self, undo):
        if self._undos.pop(undo, False):
            undo()

    def crash(self, machine, for_ms=None, *, harshly=False):
        """A wipe or a power loss where the guarantee covers one, and otherwise a kill."""
        draw, limits = self._random.random(), self._limits
        if machine.retired:
            return
        if draw < 0.15 and limits.allow_wipe(machine):
            name, action = "wipe", machine.wipe
            machine.founder &= draw < 0.1
        elif (harshly or draw < 0.6) and limits.allow_power_loss(machine):
            name, action = "power loss", machine.lose_power
        else:
            name, action = "kill", machine.kill
        action()
        self._lasting(name, lambda: machine.start(), for_ms)

    def crash_while_writing(self, machine):
        machine.at_disk_step(self._random.randint(1, 12), lambda: self.crash(machine))

    def black_out(self, _):
        for machine in self._world.members:
            self.crash(machine, self._random.uniform(10, 1500), harshly=True)

    def stop(self, machine):
        machine.stop()
        self._lasting("stop", lambda: machine.start())

    def pause(self, machine, for_ms=None):
        if machine.process is not None:
            self._lasting("pause", machine.pause(), for_ms)

    def isolate(self, machine, for_ms=None):
        others = self._world.others(machine) + [CLIENTS] * (self._random.random() < 0.2)
        return self.cut([machine], others, for_ms)

    def cut(self, sources, targets, for_ms=None, *, both_ways=True):
        name = "two-way partition" if both_ways else "one-way partition"
        return self._lasting(name, self._world.cut(sources, targets, both_ways=both_ways), for_ms)

    def cut_link(self, machine):
        self.cut([machine], self._some_others(machine))

    def cut_one_way(self, machine):
        sides = self._random.sample([[machine], self._some_others(machine)], 2)
        self.cut(*sides, both_ways=False)

    def slow_down(self, machine):
        sides = self._random.sample([[machine], self._some_others(machine)], 2)
        self.delay(*sides, self._random.choice((30, 300, self._world.plan.session_ms)))

    def delay(self, sources, targets, delay_ms, for_ms=None):
        return self._lasting("delay", self._world.delay(sources, targets, delay_ms), for_ms)

    def fill_disk(self, machine, for_ms=None):
        return self._lasting("full disk", machine.fill_disk(), for_ms)

    def fail_directory(self, machine):
        self._lasting("failed directory", machine.fail_second_directory())

    def swap_disk(self, machine):
        if self._limits.allow_disk_swap(machine):
            machine.swap_second_disk()
            self._lasting("swapped disk", lambda: machine.start())

    def move_replica(self, machine):
        choice = self._random.choice
        directory = choice((FIRST_DIRECTORY, SECOND_DIRECTORY))
        self._operate("moved replica", self._admin.move(choice(ALL_PARTITIONS), machine, directory))
        if self._random.random() < 0.5:
            self.crash_while_writing(machine)

    def slow_disk(self, machine):
        if machine.process is not None:
            self._world.note("the disk of %s is slow", machine)
            workers, usual_ms = machine.process.ports.workers, self._world.plan.disk_ms
            workers.mean_ms = 500
            self._lasting("slow disk", lambda: setattr(workers, "mean_ms", usual_ms))

    def reset_connections(self, machine):
        if machine.process is not None:
            self._world.note("reset the connections of %s", machine)
            self.history.append("reset")
            machine.process.ports.network.reset()

    def reassign(self, _):
        world, random = self._world, self._random
        count = min(world.plan.replicas + random.choice((0, 0, 1)), len(world.members))
        partition, machines = random.choice(ALL_PARTITIONS), random.sample(world.members, count)
        self._operate("reassignment", self._admin.reassign(partition, machines))

    def change_topics(self, _):
        """A minimum never goes below the one by which `Limits` counts."""
        random = self._random
        if random.random() < 0.5:
            count = self._world.plan.min_isr + random.randrange(2)
            self._operate("new minimum", self._admin.set_min_isr(MIXED[0], count))
        else:
            self._operate("topic change", self._admin.create_or_delete("scratch"))

    def change_members(self, machine):
        """The cluster never gets fewer nodes than a partition has replicas."""
        world = self._world
        staying = [each for each in world.others(machine) if not each.removable]
        if not self._limits.allow_membership_change() or machine.retired:
            return
        if len(staying) >= max(world.plan.replicas, 3):
            self._operate("removal", self._admin.remove(machine))
        elif len(world.machines) < _MOST_MACHINES:
            self.history.append("join")
            world.add_machine().start()

    def replace_for_good(self, machine):
        world = self._world
        room = len(world.machines) < _MOST_MACHINES
        if room and not machine.retired and self._limits.allow_wipe(machine):
            machine.lose_power()
            machine.retired = machine.removable = True
            world.add_machine().start()
            self._operate("replacement", self._admin.forget(machine))

    def _operate(self, name, operation):
        self.history.append(name)
        self._world.tasks.spawn(operation)

    def _some_others(self, machine):
        others = [*self._world.others(machine), CLIENTS]
        return self._random.sample(others, self._random.randint(1, max(1, len(others) - 1)))

    def _lasting(self, name, undo, for_ms=None):
        """By default for a blink, for about a session time-out, or for well beyond one."""
        if for_ms is None:
            scale = self._random.choice((0.03, 0.3, 1, 1, 2.5))
            for_ms = scale * self._world.plan.session_ms * self._random.uniform(0.5, 1.5)
        self.history.append(name)
        self._undos[undo] = True
        world = self._world
        world.loop.at(world.loop.now_ms + for_ms, world.outside.context, self.undo, undo)
        return undo
