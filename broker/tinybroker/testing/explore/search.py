"""The exploration of one test: which runs are made, and when a failure is believed."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tinybroker import real_time
from tinybroker.testing.backlog import counted, listed
from tinybroker.testing.explore import effects, faults
from tinybroker.testing.explore.faults import FaultPlan
from tinybroker.testing.explore.trial import Trial

_MAX_PAIRS_OF_ONE = 1000


class SearchBudget(NamedTuple):
    """The runs that confirm a failure are beyond it, and so is the rest of the last run."""

    runs: int
    seconds: float
    timeout: float  # for a run to end after its fault, beyond what a whole run takes without
    pairs: bool = False


@dataclass
class SearchResult:
    baseline: Trial
    tried: int = 0
    never_fired: int = 0
    left: int = 0
    seconds: float = 0
    failure: Trial | None = None  # the replay that confirmed it, which was the last run
    obstacle: str | None = None  # why it was not explored, or not to the end
    notes: list[str] = field(default_factory=list)

    def summary(self) -> str:
        counts = f"{counted(self.tried, 'fault')} tried, {self.never_fired} never fired, "
        counts += f"{self.left} left, in {self.seconds:.1f} s"
        if self.obstacle is not None:
            counts = f"{counts}; stopped" if self.tried else "not explored"
            counts += f", since {self.obstacle}"
        return "; ".join([counts, *([listed(self.notes, "; ")] if self.notes else [])])


class Exploration:
    """`run` makes one run of the test under a trial, and sets its `failed`.

    `progress` is given a few words before each run but the first.
    """

    def __init__(
        self,
        run: Callable[[Trial], None],
        progress: Callable[[str], None],
        budget: SearchBudget,
        *,
        at_least_once: bool,
    ) -> None:
        self._run = run
        self._progress = progress
        self._budget = budget
        self._at_least_once = at_least_once
        self._timeout = budget.timeout
        self._result = SearchResult(Trial())

    def explore(self) -> SearchResult:
        """It ends at the first failure that a replay confirms."""
        result, started = self._result, real_time.monotonic()
        self._run(result.baseline)
        self._timeout += real_time.monotonic() - started
        if result.baseline.failed:
            result.obstacle = "it does not pass without faults"
        elif not result.baseline.journal:
            result.obstacle = "no client wrote, read or committed anything"
        else:
            self._search(started + self._budget.seconds)
        result.seconds = real_time.monotonic() - started
        return result

    def _search(self, deadline: float) -> None:
        result = self._result
        plans = deque(self._sequels(result.baseline))
        pairs: list[list[FaultPlan]] = []
        while plans and result.tried < self._budget.runs and real_time.monotonic() < deadline:
            result.tried += 1
            total = result.tried - 1 + len(plans) + sum(map(len, pairs))
            trial = self._try(plans.popleft(), f"{result.tried} of {total}", tentative=True)
            result.never_fired += not trial.all_fired
            if trial.failed:
                self._judge(trial)
                if result.failure or result.obstacle:
                    break
            elif self._budget.pairs and trial.all_fired and len(trial.plan) == 1:
                pairs.append(self._sequels(trial)[:_MAX_PAIRS_OF_ONE])
            if not plans:
                plans, pairs = deque(faults.in_turns(pairs)), []
        result.left = len(plans) + sum(map(len, pairs))

    def _sequels(self, trial: Trial) -> list[FaultPlan]:
        """Its faults and one more, at a later moment of that run. A retry is such a moment too."""
        deaths = self._result.baseline.may_kill
        found = faults.candidates(trial.moments(), deaths=deaths, at_least_once=self._at_least_once)
        return [(*trial.plan, each) for each in found]

    def _judge(self, trial: Trial) -> None:
        """Blame the fault only if the test passes without it, and then fails with it again."""
        result, name = self._result, faults.name_of(trial.plan)
        if trial.trouble:
            result.notes.append(f"the cluster did not heal after {name}: {trial.trouble}")
        elif self._try((), "checking without faults").failed:
            result.obstacle = "it failed without faults when it was run again"
        elif not self._is_excused(trial):
            # The first of a pair has passed alone.
            plans = [trial.plan[1:], trial.plan] if len(trial.plan) > 1 else [trial.plan]
            for plan in plans:
                if plan != trial.plan and not self._counts(self._try(plan, "shrinking")):
                    continue
                if self._counts(replay := self._try(plan, "confirming")):
                    result.failure = replay
                    return
            result.notes.append(f"it failed under {name}, but not in the replay")

    def _counts(self, trial: Trial) -> bool:
        return trial.failed and trial.all_fired and not (trial.trouble or self._is_excused(trial))

    def _is_excused(self, trial: Trial) -> bool:
        """A node's death can also repeat a record of a request that was in flight beside it."""
        dies = any(each.kind in faults.DEATHS for each in trial.plan)
        if not (self._at_least_once and dies):
            return False
        return effects.only_repeats(effects.find(trial, self._result.baseline))

    def _try(self, plan: FaultPlan, purpose: str, *, tentative: bool = False) -> Trial:
        self._progress(f"{purpose}: {faults.name_of(plan)}" if plan else purpose)
        trial = Trial(plan, self._timeout, tentative=tentative)
        self._run(trial)
        return trial
