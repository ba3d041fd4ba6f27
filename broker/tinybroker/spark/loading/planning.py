"""Decides which rows of each file are not in the topic yet.

A file goes on from the entry of its own name, if the rows that were loaded are still in their
places, or if it gives the same records. Failing that it is a copy of a file that is known, unless
the call names that file too. A file that was skipped as a copy, as after a move, goes on from the
original's entry when it grows. Any other file is new.
"""

import collections
import functools
import uuid
from collections.abc import Sequence
from typing import NamedTuple

from tinybroker.spark.inputs.model import InputError
from tinybroker.spark.loading.checking import CheckedRows
from tinybroker.spark.loading.history import PREFIX, Entry, History, Key, Step
from tinybroker.spark.loading.places import Places

_ROWS_PER_LANE = 50_000
_MAX_LANES = 64
_PLAIN_ROWS_PER_LANE = 100_000  # of release 094db85
_MAX_COPIES = 100  # the files of one content that are remembered by it


class Work(NamedTuple):
    """A step that is not finished, and how many of its rows are written."""

    file: int
    step: Step
    written: int


class Plan(NamedTuple):
    """`documents` must be stored before `work` is begun."""

    work: list[Work]
    documents: dict[Key, list[Entry]]
    notes: list[str]


class Planner:
    """For one look at the history. `names` has None for a DataFrame, which has only content."""

    def __init__(
        self,
        rows: CheckedRows,
        names: Sequence[str | None],
        history: History,
        partitions: int,
        *,
        stable: bool,
    ) -> None:
        self._rows, self._names, self._history = rows, names, history
        self._partitions = partitions
        self._read = functools.cache(functools.partial(history.read, stable=stable))
        self._written = functools.cache(history.written)
        self._files = {at: file for at, file in enumerate(rows.files) if file.extent.rows}

    def plan(self) -> Plan:
        known = self._by_name()
        copies = self._by_content(known)
        known |= self._from_plain_groups(self._files.keys() - known.keys() - copies.keys())
        known |= self._grown_copies(known, self._files.keys() - known.keys() - copies.keys())
        fresh = {at: each.good for at, each in self._files.items() if at not in copies}
        fresh |= {at: fresh[at].without(entry.places) for at, entry in known.items()}
        self._rows.prefetch(
            (at, places)
            for at, entry in known.items()
            for places in (
                fresh[at],
                fresh[at].union(entry.places),
                *(s.places for s in self._left(entry)),
            )
        )
        total = sum(self._rows.measure(*each).rows for each in fresh.items())
        lanes = min(self._partitions, _MAX_LANES, 1 + total // _ROWS_PER_LANE)
        writer = f"{PREFIX}rows-{uuid.uuid4().hex}"

        plan = Plan([], {}, [])
        for at, file in enumerate(self._rows.files):
            if at in fresh:
                rows, _, keys = self._rows.measure(at, fresh[at])
                shape = lanes, self._partitions, rows, str(keys), fresh[at]
                self._add(plan, at, known.get(at), Step(f"{writer}-{at}", writer, *shape))
            elif at in copies:
                plan.notes.append(self._note(at, copies[at]))
            else:
                plan.notes.append(f"{file.name} has no rows")
        return plan

    def _add(self, plan: Plan, at: int, known: Entry | None, new: Step) -> None:
        """What earlier calls left of the file, and then its new rows."""
        file, entry = self._files[at], known or Entry(new.group, "", "", "", Places(), ())
        steps = tuple(self._resumed(at, step) for step in self._left(entry))
        work = [Work(at, step, self._written(step.group)) for step in steps]
        name = self._names[at]
        if new.rows:
            work.append(Work(at, new, 0))
            places = entry.places.union(new.places)
            text = str(self._rows.measure(at, places).text)
            grown = Entry(entry.id, self._name(at), file.records, text, places, (*steps, new))
            self._remember(plan, at, grown)
        elif name == entry.name and [entry] != self._read(("name", entry.name)):
            self._remember(plan, at, entry._replace(steps=steps))
        elif name is not None and name != entry.name and [entry] != self._read(("copy", name)):
            plan.documents["copy", name] = [entry]
        plan.work.extend(work)
        if (left := sum(each.step.rows - each.written for each in work)) < file.extent.rows:
            plan.notes.append(self._note(at, entry, left))

    def _by_name(self) -> dict[int, Entry]:
        named = {at: name for at in self._files if (name := self._names[at]) is not None}
        found = {at: entry for at, name in named.items() for entry in self._read(("name", name))}
        known = self._continued(found)
        # A file may be back at what it was before its last load.
        others = (at for at in named if at not in known)
        former = {at: each for at in others for each in self._alike(at) if each.name == named[at]}
        return known | self._continued(former)

    def _by_content(self, known: dict[int, Entry]) -> dict[int, Entry]:
        """Adds to `known` the files that take an earlier one's place. Returns further copies."""
        present = {entry.id for entry in known.values()}
        contents = {self._files[at].records for at in known}
        taken: collections.Counter[str] = collections.Counter()
        found, copies = {}, {}
        for at, file in self._files.items():
            if at in known or file.records in contents:
                continue
            if (earlier := self._alike(at)) and present.isdisjoint(each.id for each in earlier):
                if (index := taken[file.records]) < len(earlier):
                    found[at] = earlier[index]
                else:
                    copies[at] = earlier[0]
                taken[file.records] += 1
        known |= self._continued(found)
        return copies

    def _grown_copies(self, known: dict[int, Entry], unknown: set[int]) -> dict[int, Entry]:
        """Only one file of a call goes on from an entry."""
        named = {at: name for at in sorted(unknown) if (name := self._names[at]) is not None}
        found = {at: entry for at, name in named.items() for entry in self._read(("copy", name))}
        present, grown = {entry.id for entry in known.values()}, {}
        for at, entry in self._continued(found).items():
            if entry.id not in present:
                present.add(entry.id)
                grown[at] = entry
        return grown

    def _alike(self, at: int) -> list[Entry]:
        file = self._files[at]
        return self._read(("text", file.text)) or self._read(("records", file.records))

    def _continued(self, found: dict[int, Entry]) -> dict[int, Entry]:
        """The entries whose file has not been edited, each in terms of the file as it is now."""
        self._rows.prefetch((at, entry.places) for at, entry in found.items())
        kept = {}
        for at, entry in found.items():
            file = self._files[at]
            if str(self._rows.measure(at, entry.places).text) == entry.text:
                kept[at] = entry
            elif entry.records == file.records:  # it was saved in another way
                steps = tuple(
                    each._replace(places=file.good) if each.places == entry.places else each
                    for each in entry.steps
                )
                text = str(self._rows.measure(at, file.good).text)
                kept[at] = entry._replace(text=text, places=file.good, steps=steps)
        return kept

    def _from_plain_groups(self, unknown: set[int]) -> dict[int, Entry]:
        """Release 094db85 kept no entries, and wrote only the first of several equal files."""
        first = {file.records: at for at, file in reversed(self._files.items())}
        others = {file.records for at, file in self._files.items() if at not in unknown}
        wanted = [at for records, at in first.items() if records not in others]
        if not wanted or not self._history.has_plain_groups:
            return {}
        found, digests = {}, self._rows.digests(wanted)
        for at in wanted:
            file, group = self._files[at], self._history.plain_group(digests[at])
            # Once a file has taken this progress over, its entry says so.
            partitions = self._history.plain_partitions(group)
            if partitions is not None and not self._read(("records", file.records)):
                rows, text, keys = self._rows.measure(at, file.good)
                lanes = min(partitions, _MAX_LANES, 1 + rows // _PLAIN_ROWS_PER_LANE)
                step = Step(group, group, lanes, partitions, rows, str(keys), file.good)
                found[at] = Entry(
                    group, self._name(at), file.records, str(text), file.good, (step,)
                )
        return found

    def _left(self, entry: Entry) -> list[Step]:
        return [each for each in entry.steps if self._written(each.group) < each.rows]

    def _resumed(self, at: int, step: Step) -> Step:
        if str(self._rows.measure(at, step.places).keys) != step.keys:
            raise InputError(
                f"{self._files[at].name}: its last load was cut short, and those rows now have "
                "other keys; finish that load with the files and options that it had, or load "
                "everything again with a new --label"
            )
        return step

    def _remember(self, plan: Plan, at: int, entry: Entry) -> None:
        if self._names[at] is not None:
            plan.documents["name", entry.name] = [entry]
        for key in (("records", self._files[at].records), ("text", self._files[at].text)):
            others = [e for e in plan.documents.get(key) or self._read(key) if e.name != entry.name]
            plan.documents[key] = [*others, entry][-_MAX_COPIES:]

    def _name(self, at: int) -> str:
        return self._names[at] or self._files[at].name

    def _note(self, at: int, entry: Entry, left: int = 0) -> str:
        file = self._files[at]
        other = "" if entry.name == self._name(at) else f", as {entry.name}"
        if left:
            return f"{file.name}: {file.extent.rows - left:,} of its rows were loaded before{other}"
        return f"{file.name} was loaded before{other}; a new --label loads it again"
