"""What the clients saw, beside what the partitions hold in the end."""

from typing import NamedTuple


class History(NamedTuple):
    """A value is "PRODUCER NUMBER", and was sent to the partition NUMBER modulo their count."""

    logs: list[list[tuple[int, str]]]  # the offsets and values of each partition
    sent: dict[str, int]  # how many records, by producer
    acknowledged: dict[str, int]  # offsets by value; -1 where the client does not know it
    read: list[list[tuple[int, int, str]]]  # each consumer's partitions, offsets and values
    failures: list[str]  # of clients' calls

    def faults(self):
        """A line for each way in which records were lost, duplicated or reordered."""
        found = []
        for index, log in enumerate(self.logs):
            for name, count in self.sent.items():
                wanted = [f"{name} {number}" for number in range(index, count, len(self.logs))]
                held = [value for _, value in log if value.startswith(f"{name} ")]
                found += _differences(f"partition {index} holds", held, wanted)
            seen = [(at, value) for each in self.read for p, at, value in each if p == index]
            found += _differences(f"from partition {index} the group read", seen, log)
        offsets = {value: offset for log in self.logs for offset, value in log}
        for name, count in self.sent.items():
            for value in (f"{name} {number}" for number in range(count)):
                promised = self.acknowledged.get(value, "no offset")
                if promised not in (-1, offsets.get(value)):
                    found.append(f"{value!r} got {promised}, but is at {offsets.get(value)}")
        return found


def _differences(what, found, wanted):
    for one, other in zip([*found, "nothing"], [*wanted, "nothing"], strict=False):
        if one != other:
            return [f"{what} {one!r} in place of {other!r}"]
    return []
