"""What an operator does about a node that has ended or a replica that is offline, by the docs."""

from tests.simulation.plan import FIRST_DIRECTORY, SECOND_DIRECTORY

_IDENTITY = f"{FIRST_DIRECTORY}/__cluster_metadata-0/identity"


class Repairs:
    """A node may refuse to run only for a cause that the run has given it, and must name that."""

    def __init__(self, world):
        self._world = world
        self._damaged = {}  # by machine and path, the content before and after
        world.on_refusal = self._on_refusal
        world.tasks.every(lambda: world.plan.session_ms, self._look_around)

    def damage(self, machine, path, *, empty):
        sound = machine.disk.content(path)
        machine.damage(path, empty=empty)
        files = self._damaged.setdefault(machine, {})
        files[path] = files.get(path, (sound,))[0], machine.disk.content(path)

    def _on_refusal(self, machine, message):
        """Make the node able to start, and say whether it had a right to refuse."""
        disk, quorum = machine.disk, self._world.quorum
        for path, (sound, damaged) in self._damaged.get(machine, {}).items():
            name = "has format version" if path.endswith("format-version") else path
            named = path in message or name in message
            if named and disk.exists(path) and disk.content(path) == damaged:
                self._world.note("%s is restored on %s", path, machine)
                disk.overwrite(path, sound)
                return True
        other = quorum.other_clusters.get(machine)
        if other in quorum.clusters_in_use:
            machine.wipe()
            return other.cluster_id in message and quorum.cluster.cluster_id in message
        if "cannot join two clusters" in message:
            return machine not in quorum.keys
        # A node fills its reserve only once it has joined.
        cannot_begin = disk.capacity is not None and not disk.exists(_IDENTITY)
        return (disk.full or cannot_begin) and "No space left" in message

    def _look_around(self):
        for machine in self._world.members:
            if machine in self._damaged and machine.components and not machine.directory_failed:
                self._bring_online(machine, machine.components)
            if machine.wants_restart:
                machine.start()

    def _bring_online(self, machine, components):
        if offline := components.replicas.offline():
            machine.kill()
            for log in (components.store.get(*key) for key in offline):
                if log is not None and machine.disk.exists(log.path):
                    machine.remove_folder(log.path)
            machine.start()


def partition_folders(disk):
    return [
        f"{directory}/{name}"
        for directory in (FIRST_DIRECTORY, SECOND_DIRECTORY)
        if disk.exists(directory)
        for name in disk.list_dir(directory)
        if disk.exists(f"{directory}/{name}/partition.metadata")
    ]
