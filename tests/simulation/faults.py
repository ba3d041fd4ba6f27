"""The faults of a random run. Each undoes itself after a while."""

import re

from tests.simulation.admin import MIXED, partitions_of
from tests.simulation.client import OFFSETS, TRANSACTIONS
from tests.simulation.limits import Limits
from tests.simulation.plan import FIRST_DIRECTORY, SECOND_DIRECTORY
from tests.simulation.repairs import Repairs, partition_folders
from tests.simulation.world import CLIENTS

_MOST_MACHINES = 6
_KEPT_SHARE = 0.6  # of the kinds of fault, in one run
_SMALL_FILE = re.compile(r".*/(?![0-9.]+(?:log|swap)|\.lock$|reserve$)[0-9]*([^/]+)")
_REBUILT = (".index", ".timeindex", ".txnindex", ".summary", ".snapshot", "leader-epoch-checkpoint")


class Faults:
    """`history` names those that took effect.

    A run leaves out some kinds, so that the rest strike often enough to meet each other.
    """

    def __init__(self, world, admin):
        self.history = []
        self.partitions = partitions_of(world.plan)
        self._world = world
        self._admin = admin
        self._random = random = world.random
        self.limits = Limits(world, to_the_last=world.plan.spares_one_replica)
        self._repairs = Repairs(world)
        self._undos = {}
        self._healing = False
        self._strikes = {self.crash: 22} | self.some_of(self._other_strikes())
        self._harms = {None: 6} | self.some_of(
            {self._wipe: 2, self.remove_folder: 2, self._damage_file: 4}
        )
        self._repeats_starts = random.random() < 0.4

    def some_of(self, weights):
        return {each: n for each, n in weights.items() if self._random.random() < _KEPT_SHARE}

    def pick(self, weights):
        return self._random.choices(list(weights), list(weights.values()))[0]

    def strike(self, machine):
        """Any fault, on or around this machine."""
        self.pick(self._strikes)(machine)

    def _other_strikes(self):
        plan = self._world.plan
        strikes = {
            self.crash_while_writing: 8,
            self.stop: 8,
            self.pause: 9,
            self.isolate: 9,
            self.cut_link: 9,
            self.cut_one_way: 7,
            self.slow_down: 7,
            self.fill_disk: 6,
            self.slow_disk: 3,
            self.reset_connections: 4,
            self.set_clock_back: 2,
            self.change_topics: 5,
            self.black_out: 2,
        }
        if OFFSETS in self.partitions:
            strikes |= {self.meddle: 2}
        if plan.moves_replicas:
            strikes |= {self.reassign: 9}
        if plan.moves_replicas and plan.joining != "voters":
            strikes |= {self.change_members: 9, self.replace_for_good: 4}
        if plan.has_two_directories:
            strikes |= {self.fail_directory: 10, self.swap_disk: 6, self.move_replica: 10}
        return strikes

    def heal(self):
        for machine in self._world.machines:
            machine.disk.before_change = None
        self._healing = True
        for undo in list(self._undos):
            self.undo(undo)
        self._healing = False

    def undo(self, undo):
        if self._undos.pop(undo, False):
            undo()

    def crash(self, machine, for_ms=None, *, harshly=False):
        """A wipe or a power loss where the guarantee covers one, and otherwise a kill."""
        draw, limits = self._random.random(), self.limits
        if machine.retired:
            return None
        if draw < 0.1 and self._wipe in self._harms and limits.allow_wipe(machine):
            name, action = "wipe", machine.wipe
        elif (harshly or draw < 0.55) and limits.allow_power_loss(machine):
            name, action = "power loss", machine.lose_power
        else:
            name, action = "kill", machine.kill
        action()
        return self._lasting(name, lambda: self._restart(machine), for_ms)

    def kill(self, machine, for_ms=None):
        machine.kill()
        return self._lasting("kill", machine.start, for_ms)

    def crash_while_writing(self, machine):
        machine.at_disk_step(self._random.randint(1, 12), lambda: self.crash(machine))

    def black_out(self, _):
        for machine in self._world.members:
            self.crash(machine, self._random.uniform(10, 1500), harshly=True)

    def stop(self, machine, for_ms=None):
        machine.stop()
        return self._lasting("stop", lambda: self._restart(machine), for_ms)

    def _restart(self, machine):
        """While a node is down its files may come to harm, and its first start may not last."""
        random = self._random
        if machine.process is None and not machine.retired and not self._healing:
            if not machine.directory_failed and (harm := self.pick(self._harms)):
                harm(machine)
            if self._repeats_starts and random.random() < 0.35:
                self.interrupt_start(machine)
        machine.start()

    def interrupt_start(self, machine):
        """End its next start early, mostly before it has reached anyone, and start it again."""

        def end():
            if not self._healing:
                random.choice((machine.kill, machine.stop))()
                self._lasting("repeated start", machine.start, 100)

        world, random = self._world, self._random
        after_ms = random.expovariate(1 / (10 * world.plan.disk_ms))
        if random.random() < 0.6:
            self.cut([machine], world.others(machine), after_ms + 50)
        self._later(end, after_ms)

    def _wipe(self, machine):
        if self.limits.allow_wipe(machine):
            self.history.append("wipe")
            machine.wipe()

    def remove_folder(self, machine, name=""):
        folders = [each for each in partition_folders(machine.disk) if each.endswith(name)]
        if folders and machine.process is None and self.limits.allow_damage(machine):
            self.history.append("removed folder")
            machine.remove_folder(self._random.choice(folders))

    def _damage_file(self, machine):
        """Any file but a log or a snapshot of the metadata. One that can be rebuilt is no loss."""
        random, kinds = self._random, {}
        for path in machine.disk.files():
            match = _SMALL_FILE.fullmatch(path)
            if match and ("__cluster_metadata" not in path or match[1] in ("identity", "ballot")):
                kinds.setdefault(match[1], []).append(path)
        kind = random.choice(list(kinds or [None]))
        if kind in _REBUILT or (kind and self.limits.allow_damage(machine)):
            self.history.append("damaged file")
            self._repairs.damage(machine, random.choice(kinds[kind]), empty=random.random() < 0.3)

    def pause(self, machine, for_ms=None):
        if machine.process is not None:
            self._lasting("pause", machine.pause(), for_ms)

    def set_clock_back(self, machine):
        self.history.append("clock step")
        machine.step_clock(-self._random.choice((5000, 400_000)))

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
        room_bytes = None if for_ms else self._random.choice((None, 0, 300))
        return self._lasting("full disk", machine.fill_disk(room_bytes), for_ms)

    def fail_directory(self, machine):
        self._lasting("failed directory", machine.fail_second_directory())

    def swap_disk(self, machine):
        if self.limits.allow_damage(machine):
            machine.swap_second_disk()
            self._lasting("swapped disk", lambda: machine.start())

    def move_replica(self, machine):
        choice = self._random.choice
        directory = choice((FIRST_DIRECTORY, SECOND_DIRECTORY))
        self._operate(
            "moved replica", self._admin.move(choice(self.partitions), machine, directory)
        )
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
        partition, machines = random.choice(self.partitions), random.sample(world.members, count)
        self._operate("reassignment", self._admin.reassign(partition, machines))

    def change_topics(self, _):
        """A minimum never goes below the one by which `Limits` counts."""
        random = self._random
        if random.random() < 0.5:
            count = self._world.plan.min_isr + random.randrange(2)
            change = self._admin.configure(MIXED[0], "min.insync.replicas", count)
            self._operate("new minimum", change)
        else:
            self._operate("topic change", self._admin.create_or_delete("scratch"))

    def meddle(self, _):
        """Ask for something that would break an internal topic."""
        admin, random = self._admin, self._random
        topic, _ = random.choice([p for p in self.partitions if p in (OFFSETS, TRANSACTIONS)])
        request, *arguments = random.choice(
            (
                (admin.add_partition,),
                (admin.create_or_delete,),
                (admin.configure, "cleanup.policy", "delete"),
                (admin.configure, "max.message.bytes", 10),
            )
        )
        self._operate("meddling", request(topic, *arguments))

    def change_members(self, machine):
        """The cluster never gets fewer nodes than a partition has replicas."""
        world = self._world
        staying = [each for each in world.others(machine) if not each.removable]
        if machine.retired:
            return
        if len(staying) >= max(world.plan.replicas, 3):
            if world.machine(1).retired or world.machine(1) in world.quorum.keys:
                self._operate("removal", self._admin.remove(machine))  # from the right cluster
        elif len(world.machines) < _MOST_MACHINES:
            self.history.append("join")
            world.add_machine().start()

    def replace_for_good(self, machine):
        world = self._world
        room = len(world.machines) < _MOST_MACHINES
        if room and not machine.retired and self.limits.allow_wipe(machine):
            machine.lose_power()
            machine.retired = machine.removable = True
            world.add_machine().start()
            self._operate("replacement", self._admin.remove_for_good(machine))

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
        return self._later(undo, for_ms)

    def _later(self, undo, for_ms):
        self._undos[undo] = True
        world = self._world
        world.loop.at(world.loop.now_ms + for_ms, world.outside.context, self.undo, undo)
        return undo
