"""Checks the metadata quorum from inside the nodes, after every instant in which one acted."""

from tests.simulation import events
from tinybroker.coordinators.registry import holds_user_data
from tinybroker.metadata.image import MetadataImage


class QuorumMonitor:
    def __init__(self, world):
        self.cluster = None
        self.image = MetadataImage()
        self.latest_winner = None
        self.member_sets = {}  # the last seen on each machine, and whether it was committed
        self.keys = {}  # by machine, for the disk that it has now
        self.other_clusters = {}  # by machine, for a wiped founder and those that join it
        self.clusters_in_use = set()  # those of them in which a user has made a topic
        self._world = world
        self._sights = {}  # of each machine, all that the checks depend on, at the last look
        self._winners = {}
        self._votes = {}
        self._epochs = {}
        self._contents = {}
        self._applied = {}
        self._applied_in_epoch = {}
        self._active = set()

    def observe(self, machine, components):
        """Say whether the node is of our cluster; a wiped founder is not, for a moment."""
        quorum, image = components.quorum, components.metadata.image
        member_set, leads = quorum.member_set, (quorum._election.leader_state, quorum.is_leader)
        sight = (quorum, quorum.epoch, image.offset, member_set, quorum.commit_offset, leads)
        if sight == self._sights.get(machine):
            return True
        self.cluster = self.cluster or quorum.cluster
        if quorum.cluster != self.cluster:
            self.other_clusters[machine] = quorum.cluster
            if any(map(holds_user_data, image.topics)):
                self.clusters_in_use.add(quorum.cluster)
            return False
        self.other_clusters.pop(machine, None)
        self._sights[machine] = sight
        epoch, key = quorum.epoch, quorum.me.key
        if epoch < (latest := self._epochs.get((machine, key), 0)):
            self._world.fail("quorum epoch went back", f"{machine} is in {epoch} after {latest}")
        self._epochs[machine, key], self.keys[machine] = epoch, key
        if image.offset != self._applied.get(components):
            self._check_image(machine, components, image, epoch)
        before, _ = self.member_sets.get(machine, (member_set, True))
        self.member_sets[machine] = member_set, quorum.member_set_committed
        if quorum.leader is quorum.me:
            self._check_leader(machine, quorum, epoch)
            if member_set is not before and member_set.voters != before.voters:
                self._world.events.emit(events.VOTER_CHANGE, machine)
        return True

    def forget(self, machine):
        """Its disk is empty."""
        self.keys.pop(machine, None)
        self.other_clusters.pop(machine, None)

    def note_vote(self, machine, request):
        voter = (request.voter_directory_id, request.epoch)
        first = self._votes.setdefault(voter, request.node_id)
        if first != request.node_id:
            detail = f"{machine} voted for {first} and {request.node_id} in epoch {request.epoch}"
            self._world.fail("two votes", detail)

    def _check_leader(self, machine, quorum, epoch):
        world = self._world
        if epoch not in self._winners:
            self._winners[epoch] = machine
            if epoch == max(self._winners):
                self.latest_winner = machine
            world.events.emit(events.CONTROLLER, machine)
        if self._winners[epoch] is not machine:
            world.fail("two controllers", f"{self._winners[epoch]} and {machine} in epoch {epoch}")
        if quorum.is_leader and epoch not in self._active:
            self._active.add(epoch)
            earlier = [offset for when, offset in self._applied_in_epoch.items() if when < epoch]
            if quorum.applied_offset < max(earlier, default=0):
                world.fail(
                    "controller lacks metadata",
                    f"{machine} acts in epoch {epoch} at offset {quorum.applied_offset},"
                    f" and {max(earlier)} was committed before",
                )

    def _check_image(self, machine, components, image, epoch):
        world, offset = self._world, image.offset
        if offset < self._applied.get(components, 0):
            world.fail("metadata went back", f"{machine} is at offset {offset} again")
        self._applied[components] = offset
        self._applied_in_epoch[epoch] = max(offset, self._applied_in_epoch.get(epoch, 0))
        if offset not in self._contents:
            self._contents[offset] = _content(image.copy())
        first, content = self._contents[offset], _content(image)
        if first != content:
            differing = [name for name in content if content[name] != first[name]]
            world.fail("images differ", f"{machine} has other {differing} at offset {offset}")
        if offset > self.image.offset:
            self.image = image.copy()
            world.replicas.note_image(self.image)
            world.events.emit(events.METADATA, machine)


def _content(image):
    """Every field of an image, in a form that can be compared."""
    topics = {
        name: [getattr(topic, field) for field in topic.__slots__]
        for name, topic in image.topics.items()
    }
    return vars(image) | {"topics": topics, "topics_by_id": list(image.topics_by_id)}
