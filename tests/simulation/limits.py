"""Which losses the guarantee covers, so that whatever goes missing in a run is a bug.

Kills, pauses, full disks and network faults are never limited.
"""


class Limits:
    """A machine that has lost data counts as damaged until it is in sync again everywhere.

    Fewer than `min.insync.replicas` machines may be damaged. If `to_the_last`, any number may,
    while each partition has an undamaged replica with all that is committed. The operator then
    must not move replicas or remove nodes, since that one might be among them.
    """

    def __init__(self, world, *, to_the_last):
        self._world = world
        self._to_the_last = to_the_last
        self._damaged = {}  # each with its process at the time

    def allow_power_loss(self, machine):
        return self._world.plan.syncs_every_write or self.allow_damage(machine)

    def allow_wipe(self, machine):
        """The quorum must keep its majority, with whichever voters it may be about to choose."""
        world = self._world
        member_sets = [world.quorum.member_sets.get(member) for member in world.members]
        going = any(each.removable and each.id in world.image.brokers for each in world.machines)
        if None in member_sets or going:
            return False
        member_set, committed = world.quorum.member_sets[world.controller]
        voters = member_set.voters
        if not committed or any(each.voters != voters for each, _ in member_sets):
            return False
        if len(voters) < 3 and (self.is_voter(machine) or len(world.members) > 2):
            return False
        if any(member not in world.quorum.keys for member in world.members):
            return False
        if any(world.quorum.keys.get(world.machine(v.node_id)) != v.key for v in voters):
            return False
        return self.allow_damage(machine)

    def is_voter(self, machine):
        member_set, _ = self._world.quorum.member_sets[self._world.controller]
        return any(voter.node_id == machine.id for voter in member_set.voters)

    def allow_damage(self, machine):
        """If so, the machine counts as damaged from now on."""
        damaged = self._damaged = {
            other: process
            for other, process in self._damaged.items()
            if not self._has_recovered(other, process)
        }
        after = damaged | {machine: machine.process}
        if len(after) >= self._world.plan.min_isr and not self._leaves_a_whole_replica(after):
            return False
        self._damaged = after
        return True

    def _leaves_a_whole_replica(self, damaged):
        world, monitor = self._world, self._world.replicas
        if not self._to_the_last:
            return False
        for topic, index, state in world.image.partitions():
            ledger = monitor.ledger((topic.name, index))
            sound = [each for each in map(world.machine, state.replicas) if each not in damaged]
            whole = any(not ledger.end_offset or monitor.holds(each, ledger) for each in sound)
            if not monitor.at_risk(ledger.partition) and (state.reassigning or not whole):
                return False
        return True

    def _has_recovered(self, machine, damaged_process):
        image, components = self._world.image, machine.components
        broker = image.brokers.get(machine.id)
        if broker is not None and (
            machine.process is damaged_process
            or not components
            or components.replicas.broker_epoch != broker.epoch
            or components.quorum.cluster != self._world.quorum.cluster
        ):
            return False
        return all(
            len(state.isr) >= state.min_isr
            and (machine.id in state.isr or machine.id not in state.replicas)
            for _, _, state in image.partitions()
        )
