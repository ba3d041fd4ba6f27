"""A bound on the descriptors that logs hold."""

from collections import OrderedDict

from tinybroker.ports.disk import Disk, File


class OpenFiles:
    """The files used most recently. Only the loop may use it; workers open their own."""

    def __init__(self, disk: Disk, limit: int) -> None:
        self._disk = disk
        self._limit = limit
        self._files: OrderedDict[str, File] = OrderedDict()

    def get(self, path: str, create: bool = False) -> File:
        """The open file, which is good until the next call."""
        file = self._files.get(path)
        if file is not None:
            self._files.move_to_end(path)
            return file
        if len(self._files) >= self._limit:
            self._files.popitem(last=False)[1].close()
        file = self._files[path] = self._disk.open(path, create=create)
        return file

    def close(self, path: str) -> None:
        """Must be called before `path` is renamed or removed."""
        file = self._files.pop(path, None)
        if file is not None:
            file.close()

    def close_under(self, folder: str) -> None:
        prefix = folder + "/"
        for path in [path for path in self._files if path.startswith(prefix)]:
            self.close(path)
