"""Checks the metadata quorum from inside the nodes, after every instant in which one acted."""

from tests.simulation import events
from tinybroker.metadata.image import Image


class QuorumMonitor:
    def __init__(self, world):
        self.cluster = None
        self.image = Image()
        self.latest_winner = None
        self.rosters = {}  # the last that each machine was seen with, and whether it was committed
        self.keys = {}  # by machine, for the disk that it has now
        self._world = world
        self._winners = {}
        self._votes = {}
        self._epochs = {}
        self._contents = {}
        self._applied = {}
        self._applied_in_epoch = {}
        self._active = set()

    def observe(self, machine, services):
        """Say whether the node is of our cluster; a wiped founder is not, for a moment."""
        quorum, image = services.quorum, services.metadata.image
        self.cluster = self.cluster or quorum.cluster
        if quorum.cluster != self.cluster:
            if image.topics:
                self._world.fail("second cluster", f"{machine} has founded one, and holds topics")
            return False
        epoch, key = quorum.epoch, quorum.me.key
        if epoch < self._epochs.get(key, 0):
            self._world.fail(
                "quorum epoch went back", f"{machine} is in {epoch} after {self._epochs[key]}"
            )
        self._epochs[key], self.keys[machine] = epoch, key
        if image.offset != self._applied.get(services):
            self._check_image(machine, services, image, epoch)
        roster = quorum.roster
        before, _ = self.rosters.get(machine, (roster, True))
        self.rosters[machine] = roster, quorum.roster_committed
        if quorum.leader is quorum.me:
            self._check_leader(machine, quorum, epoch)
            if roster is not before and roster.voters != before.voters:
                self._world.events.emit(events.ROSTER, machine)
        return True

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

    def _check_image(self, machine, services, image, epoch):
        world, offset = self._world, image.offset
        if offset < self._applied.get(services, 0):
            world.fail("metadata went back", f"{machine} is at offset {offset} again")
        self._applied[services] = offset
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
