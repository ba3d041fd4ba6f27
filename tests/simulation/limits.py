"""Which losses the guarantee covers, so that whatever goes missing in a run is a bug.

Kills, pauses, full disks and network faults are never limited.
"""


class Limits:
    """A machine that has lost data counts as damaged until it is in sync again everywhere."""

    def __init__(self, world):
        self._world = world
        self._damaged = {}  # each with its process at the time

    def allow_power_loss(self, machine):
        return self._world.plan.syncs_every_write or self._allow_damage(machine)

    def allow_wipe(self, machine):
        """The quorum must keep its majority, with whichever voters it may be about to choose."""
        world = self._world
        rosters = [world.quorum.rosters.get(member) for member in world.members]
        going = any(each.removable and each.id in world.image.brokers for each in world.machines)
        if None in rosters or going:
            return False
        roster, committed = world.quorum.rosters[world.controller]
        voters = roster.voters
        if len(voters) < 3 or not committed or any(each.voters != voters for each, _ in rosters):
            return False
        if any(member not in world.quorum.keys for member in world.members):
            return False
        if any(world.quorum.keys.get(world.machine(v.node_id)) != v.key for v in voters):
            return False
        return self._allow_damage(machine)

    def allow_disk_swap(self, machine):
        return self._allow_damage(machine)

    def allow_membership_change(self):
        """Not while a wiped founder is a cluster of its own, which a newcomer might join."""
        founder = self._world.machine(1)
        return not founder.founder or founder in self._world.quorum.keys

    def _allow_damage(self, machine):
        damaged = self._damaged = {
            other: process
            for other, process in self._damaged.items()
            if not self._has_recovered(other, process)
        }
        if machine not in damaged and len(damaged) >= self._world.plan.min_isr - 1:
            return False
        damaged[machine] = machine.process
        return True

    def _has_recovered(self, machine, damaged_process):
        image, services = self._world.image, machine.services
        broker = image.brokers.get(machine.id)
        if broker is not None and (
            machine.process is damaged_process
            or not services
            or services.replicas.broker_epoch != broker.epoch
        ):
            return False
        return all(
            len(state.isr) >= state.min_isr
            and (machine.id in state.isr or machine.id not in state.replicas)
            for _, _, state in image.partitions()
        )
