"""The runs and planned jobs below some folders, read in time that does not grow with length."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from burn_telemetry._compare.progress import track
from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.frames import FORMAT_VERSION
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.notices import last_words
from burn_telemetry._model.records import SweepJob
from burn_telemetry._read.state import RunState, find_runs, read_state
from burn_telemetry._read.summary import Follower, Summary
from burn_telemetry._read.sweep_plan import PLAN_FILE, SweepPlan, read_plan

T = TypeVar("T")

#: The status of a folder that holds a run of which not even the name can be read.
UNREADABLE = "unreadable"
_CAUSES = {
    "running": "still running",
    "killed": "it died without closing the run",
    "preempted": "stopped by SIGTERM or the scheduler",
    "interrupted": "stopped by Ctrl-C",
    "failed": "no error was recorded",
    "not_started": "the job has not opened a run",
}


class NoRuns(TelemetryError):
    """A folder holds no run, or not yet."""


@dataclass(eq=False)
class Entry:
    """A run, or a job that has none."""

    name: str
    status: str
    dir: Path | None = None
    #: Its folder, from the one that was asked for.
    where: str = ""
    state: RunState | None = None
    sweep: SweepJob | None = None
    overrides: Sequence[str] = ()
    summary: Summary = field(default_factory=Summary)
    problems: list[str] = field(default_factory=list)
    #: Whether a later version of the format is why it cannot be read.
    too_new: bool = False

    @property
    def id(self) -> str | None:
        return self.state.info.id if self.state else None

    @property
    def error(self) -> str | None:
        return self.state.error if self.state else None

    @cached_property
    def config(self) -> Mapping[str, Any]:
        """Its config by dotted key; without one, its parameters."""
        config = flatten(self.state.info.config, ".") if self.state else {}
        config.pop("telemetry.name", None)  # it only repeats the run's name
        return config or self.summary.params

    @property
    def steps(self) -> int | None:
        """Its last step, and one more if it counts from 0."""
        metrics = self.summary.metrics.values()
        if not metrics:
            return None
        return max(m.last_step for m in metrics) + any(m.first_step == 0 for m in metrics)

    @property
    def duration(self) -> float | None:
        """Seconds from its start to its end, or else to its last number."""
        if self.state is None:
            return None
        info, metrics = self.state.info, self.summary.metrics.values()
        end = self.state.ended or max((m.last_time for m in metrics), default=None)
        return None if end is None else max(0.0, end - info.started)

    @property
    def cause(self) -> str | None:
        """In one line, why it has not finished."""
        if self.status == UNREADABLE:
            return self.problems[0]
        return last_words(self.error) if self.error else _CAUSES.get(self.status)

    def facts(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What every command's JSON says about it."""
        return {
            "name": self.name,
            "status": self.status,
            "dir": self.dir and str(self.dir),
            "id": self.id,
            "sweep": self.sweep and self.sweep.id,
            "job": self.sweep and self.sweep.job,
            "values": dict(values),
            "overrides": list(self.overrides),
            "started": self.state and self.state.info.started,
            "steps": self.steps,
            "duration": self.duration,
            "cause": self.cause,
            "problems": self.problems,
        }


class Finder:
    """Reads what is below `roots`. Asked again, it reads only what is new in each journal."""

    def __init__(self, *roots: str | os.PathLike[str]) -> None:
        self.roots = [Path(os.path.expanduser(root)) for root in roots]
        for root in self.roots:
            if not root.is_dir():
                raise TelemetryError(
                    f"{root} is not a folder" if root.exists() else f"there is no folder {root}"
                )
        self._followers: dict[tuple[Path, str], Follower] = {}

    def read(self, *, quiet: bool = False) -> list[Entry]:
        """Raises `TelemetryError` if there is nothing that can be read."""
        runs: dict[Path, str] = {}
        plans: dict[Path, SweepPlan] = {}
        for root in self.roots:
            base = root.resolve()
            for path in find_runs(base):
                below = path.relative_to(base)
                runs[path] = str(below if len(self.roots) == 1 and below.parts else root / below)
            plans.update(_find_plans(base, runs))
        entries = [self._entry(*run) for run in track(runs.items(), "reading runs", quiet=quiet)]
        entries += _jobs_without_runs(plans, entries)
        if not entries:
            raise NoRuns(f"there are no runs in {', '.join(map(str, self.roots))}")
        if all(entry.status == UNREADABLE for entry in entries):
            raise TelemetryError(entries[0].problems[0])
        return [entry for jobs in by_sweep(entries) for entry in jobs]

    def _entry(self, path: Path, where: str) -> Entry:
        try:
            state = read_state(path)
        except (TelemetryError, OSError) as error:
            version = (read_json(RunFolder(path).identity) or {}).get("format")
            too_new = isinstance(version, int) and version > FORMAT_VERSION
            return Entry(where, UNREADABLE, path, where, problems=[str(error)], too_new=too_new)
        state.info.environment = {}  # most of a run's weight in memory, and not compared
        follower = self._followers.setdefault((path, state.info.id), Follower(state.folder))
        return entry_of(state, follower.summary(state.segments), where)


def entry_of(state: RunState, summary: Summary, where: str) -> Entry:
    info, problems = state.info, [*state.problems, *summary.problems]
    identity = (info.name, state.status, info.dir, where)
    return Entry(*identity, state, info.sweep, info.overrides, summary, problems)


def _find_plans(root: Path, runs: Mapping[Path, str]) -> Iterator[tuple[Path, SweepPlan]]:
    for parent, folders, files in os.walk(root):
        if PLAN_FILE in files and (plan := read_plan(Path(parent))):
            yield Path(parent), plan
        folders[:] = sorted(name for name in folders if Path(parent, name) not in runs)


def _jobs_without_runs(plans: Mapping[Path, SweepPlan], entries: list[Entry]) -> list[Entry]:
    started = {entry.sweep[:2] for entry in entries if entry.sweep}
    # Damage or an early kill can hide which job a run was, and then its folder has to tell.
    unplanned = {entry.dir: entry for entry in entries if not entry.sweep}
    missing = []
    for folder, plan in plans.items():
        for job in (job for job in plan.jobs if (plan.id, job.job) not in started):
            entry = unplanned.get(folder / str(job.job)) or unplanned.get(folder / job.name)
            if entry is None:
                missing.append(entry := Entry(job.name, "not_started"))
            entry.name = entry.name if entry.state else job.name
            entry.sweep, entry.overrides = SweepJob(plan.id, job.job, job.values), job.overrides
    return missing


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def by_sweep(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Each sweep's jobs by number, and each lone run by itself."""
    sweeps = grouped(entries, lambda entry: entry.sweep.id if entry.sweep else entry)
    return [sorted(jobs, key=lambda e: e.sweep.job if e.sweep else 0) for jobs in sweeps]
