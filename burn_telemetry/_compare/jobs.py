"""What competes in a ranking is a job: one run, or a run with its children. Each counts once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from burn_telemetry._compare.criterion import Criterion
from burn_telemetry._compare.entry import grouped
from burn_telemetry._compare.keys import name_of, text_of
from burn_telemetry._compare.standing import Standing
from burn_telemetry._compare.statistics import estimate
from burn_telemetry._model.values import Number


@dataclass(eq=False)
class RankedJob:
    runs: list[Standing]
    #: Its runs' values, without those that tell its children apart.
    values: dict[str, Any]
    #: The runs whose scores make up its own. Empty if it is not ranked.
    counted: list[Standing] = field(default_factory=list)
    #: The job that counts in its place.
    repeat_of: RankedJob | None = None

    @property
    def name(self) -> str:
        own = [run.entry.name for run in self.runs if not run.entry.child]
        return own[0] if own else name_of(self.values) or self.runs[0].entry.name

    @property
    def members(self) -> list[Standing]:
        """The runs that share its rank."""
        return [run for run in self.runs if run.value is not None]

    def samples(self, index: int = 0, field: str = "value") -> list[Number]:
        """Its runs' numbers for the criterion at `index`."""
        runs = self.counted if index == 0 else self.members
        found = (getattr(run.scores[index], field) for run in runs)
        return [value for value in found if value is not None]

    def average(self, stat: str, index: int = 0, field: str = "value") -> Number | None:
        samples = self.samples(index, field)
        return estimate(samples, stat).value if len(samples) > 1 else next(iter(samples), None)

    def leave_out(self, cause: str) -> None:
        self.counted = []
        for run in self.runs:
            run.value, run.cause = None, "; ".join(filter(None, (run.cause, cause)))


def jobs_of(
    standings: Sequence[Standing],
    criterion: Criterion | None,
    stat: str,
    together: bool,
    whole: bool,
) -> list[RankedJob]:
    """Settles each run's `value`. Unless they are taken `together`, children are jobs too.

    With `whole`, a job counts only if it ended well, which is no matter at a budget.
    """
    originals, copies = _without_copies(standings)
    families = grouped(originals, lambda s: (together and (s.entry.parent or s.entry.id)) or s)
    jobs = []
    for runs in families:
        apart = {key for run in runs for key in run.entry.child} if together else set()
        jobs.append(RankedJob(runs, {k: v for k, v in runs[0].values.items() if k not in apart}))
        if criterion is not None:
            _settle(jobs[-1], criterion, stat, whole)
    of_id = {run.entry.id: job for job in jobs for run in job.runs}
    return jobs + [RankedJob([copy], copy.values, [], of_id[copy.entry.id]) for copy in copies]


def drop_repeats(jobs: Sequence[RankedJob], identities: Mapping[RankedJob, Hashable]) -> int:
    """Of jobs with one identity, the latest that ran to its end counts. Returns how many do not.

    One whose ending is unknown may have crashed, so it displaces none that finished.
    """

    def merit(job: RankedJob) -> tuple[bool, bool, float]:
        entries = [run.entry for run in job.runs]
        ended = bool(job.counted) or all(e.ran_to_its_end and not e.excluded for e in entries)
        is_known = all(entry.status != "unknown" for entry in entries)
        return ended, is_known, max(entry.started or 0 for entry in entries)

    dropped = 0
    for same in grouped((job for job in jobs if job in identities), identities.__getitem__):
        kept = max(reversed(same), key=merit)
        for job in same:
            if job is not kept:
                job.repeat_of, dropped = kept, dropped + 1
                job.leave_out(f"the same job as {kept.runs[0].entry.where or kept.name}")
    return dropped


def across_sweeps(jobs: Sequence[RankedJob]) -> dict[RankedJob, Hashable]:
    """Identities by which a job is the same as one of another launch, but not of its own."""
    seen: Counter[Hashable] = Counter()
    numbers: dict[Hashable, int] = {}
    identities: dict[RankedJob, Hashable] = {}
    for job in jobs:
        if sweep := job.runs[0].entry.sweep:
            values = text_of(job.values)
            if (number := (sweep.id, values, sweep.job)) not in numbers:
                seen[sweep.id, values] += 1
                numbers[number] = seen[sweep.id, values]
            identities[job] = values, numbers[number]
    return identities


def _without_copies(standings: Sequence[Standing]) -> tuple[list[Standing], list[Standing]]:
    """Of folders with one id, the one that got furthest is the run."""

    def progress(run: Standing) -> tuple[bool, int, int]:
        points = sum(stats.points for stats in run.entry.summary.metrics.values())
        return run.entry.status == "finished", points, -len(run.entry.problems)

    copies = []
    for twins in grouped(standings, lambda run: run.entry.id or run):
        original = max(twins, key=progress) if len(twins) > 1 else twins[0]
        for run in twins:
            if run is not original:
                run.cause = f"a copy of {original.entry.where}"
                copies.append(run)
    left_out = set(copies)
    return [run for run in standings if run not in left_out], copies


def _settle(job: RankedJob, criterion: Criterion, stat: str, whole: bool) -> None:
    """A job is ranked whole or not at all: the folds that happened to end would flatter it."""
    runs = [
        run for run in _last_of_each_child(job.runs) if not (run.entry.excluded and run.entry.child)
    ]
    usable = [run for run in runs if run.cause is None]
    broken = next((run for run in runs if not run.sound or run.entry.excluded), None)
    failure = next((r.entry.job_error for r in runs if r.entry.child and r.entry.job_error), None)
    if broken or (failure and whole):
        why = f"{broken.entry.name}: {broken.cause}" if broken else failure
        for run in usable:
            run.cause = f"its job is not whole ({why})"
        return
    # What the job says of itself stands: its return value, or the metric in the parent run.
    own = [run for run in usable if criterion.returned is not None or not run.entry.child]
    job.counted = own[:1] or usable
    value = job.average(stat)
    for run in usable:
        run.value = value


def _last_of_each_child(runs: Sequence[Standing]) -> list[Standing]:
    kept = []
    for same in grouped(runs, lambda run: text_of(run.entry.child)):
        kept.append(max(same, key=lambda run: (run.sound, run.entry.started or 0)))
        for run in same:
            if run is not kept[-1]:
                run.cause = f"the same run as {kept[-1].entry.where}"
    return kept
