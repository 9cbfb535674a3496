"""The jobs of a sweep's plan that have no run, and what is left to do in each sweep."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from burn_telemetry._compare.entry import Entry, grouped
from burn_telemetry._journal.fetched import shown
from burn_telemetry._journal.room import was_removed
from burn_telemetry._model.notices import last_words
from burn_telemetry._model.records import SweepJob
from burn_telemetry._process.heartbeat import HEARTBEAT_TIMEOUT, is_alive, is_local
from burn_telemetry._read.state import holds_run
from burn_telemetry._read.sweep_plan import JobNote, PlannedJob, SweepPlan, read_job_note

_WITHOUT_A_RUN = {
    "killed": "it died before it opened a run",
    "running": "it has not opened a run yet",
    "finished": "it ended without opening a run",
}


class Unfinished(NamedTuple):
    """A sweep in which nothing is running, and the shell command that runs what is left."""

    sweep: str
    jobs: int
    command: str


def planned_jobs(
    plans: Mapping[Path, SweepPlan],
    entries: Sequence[Entry],
    read: Callable[[Path, str], Entry],
    watch: Callable[[Path], None],
) -> Iterator[Entry]:
    """The entries that the walk did not find. `watch` hears of the paths that decided that."""
    of_job = {runs[0].sweep[:2]: runs for runs in grouped(entries, _job_of) if runs[0].sweep}
    at_path = {entry.path: entry for entry in entries}
    for folder, plan in plans.items():
        own: list[Entry] = []
        for job in plan.jobs:
            note, runs = read_job_note(folder, plan.id, job.job), of_job.get((plan.id, job.job), [])
            if note and note.runs:
                note = note._replace(runs=[path for path in note.runs if not was_removed(path)])
                if not note.runs and not runs:
                    continue
            noted = note.runs if note else ()
            for path in noted if len(runs) < len(noted) else ():
                watch(path)
                # Stored outside the sweep's folder, as by telemetry.dir.
                if str(path) not in at_path and holds_run(path):
                    entry = at_path[str(path)] = read(path, shown(path))
                    if _job_of(entry) == (plan.id, job.job):
                        runs.append(entry)
                        yield entry
            # Damage or an early kill can hide which job a run was, and then its folder has to tell.
            for path in () if runs else (*noted, folder / str(job.job), folder / job.name):
                if (found := at_path.get(str(path))) and found.sweep is None:
                    runs = [_as_job(found, plan, job)]
                    break
            own += runs
            if not runs or len(runs) < len(noted):
                own.append(_as_job(_without_run(job, note), plan, job))
                yield own[-1]
            if note and runs:
                _tell_of_job(runs, note)
        if _is_launching(plan, own):
            # None is pending while a search chooses its next trial, or before a job is run again.
            for entry in [entry for entry in own if entry.is_pending] or own:
                entry.more_to_come = entry.linked = True


def unfinished(plans: Mapping[Path, SweepPlan], entries: Sequence[Entry]) -> list[Unfinished]:
    found = []
    sweeps = grouped(entries, lambda entry: entry.sweep and entry.sweep.id)
    of_sweep = {runs[0].sweep.id: runs for runs in sweeps if runs[0].sweep}
    for plan in plans.values():
        runs = of_sweep.get(plan.id, [])
        done = {
            _job_of(family[0])
            for family in grouped(runs, lambda run: run.parent or run.id or run)
            if all(run.status == "finished" and not run.job_error for run in family)
            or any(run.status == "pruned" for run in family)
        }
        left = {_job_of(run) for run in runs} - done
        if left and plan.command and not any(run.live or run.more_to_come for run in runs):
            words = [word for word in plan.command if "telemetry.skip_finished=" not in word]
            command = shlex.join([*words, "telemetry.skip_finished=true"])
            if plan.cwd:
                command = f"cd {shlex.quote(plan.cwd)} && {command}"
            found.append(Unfinished(plan.id, len(left), command))
    return found


def _is_launching(plan: SweepPlan, entries: Sequence[Entry]) -> bool:
    """Whether the process that starts the sweep's jobs is still at work."""
    if plan.launcher is None:
        return False
    if is_local(plan.launcher):
        return is_alive(plan.launcher)
    # Its own sign of life is not renewed in a bucket, or while it runs the jobs itself.
    ends = (max(e.last_time or 0, (e.started or 0) + (e.duration or 0)) for e in entries)
    is_recent = time.time() - max(ends, default=0) < HEARTBEAT_TIMEOUT
    return is_alive(plan.launcher) or is_recent or any(entry.live for entry in entries)


def _job_of(entry: Entry) -> tuple[str, int] | None:
    return entry.sweep and (entry.sweep.id, entry.sweep.job)


def _as_job(entry: Entry, plan: SweepPlan, job: PlannedJob) -> Entry:
    entry.name = entry.name if entry.id else job.name
    entry.sweep, entry.overrides = SweepJob(plan.id, job.job, job.values), job.overrides
    entry.directions, entry.objective = plan.directions, entry.objective or plan.objective
    entry.linked = True
    return entry


def _without_run(job: PlannedJob, note: JobNote | None) -> Entry:
    if note is None:
        return Entry(job.name, "not_started")
    live = note.status == "running"
    if note.runs or not note.dir.exists():
        return Entry(job.name, "missing", live=live)
    status = "not_started" if note.status == "finished" else note.status
    error = note.error or _WITHOUT_A_RUN.get(note.status)
    return Entry(job.name, status, str(note.dir), note.dir.name, error=error, live=live)


def _tell_of_job(runs: Sequence[Entry], note: JobNote) -> None:
    """A job can break off between two of its runs, and none of those would know."""
    error = None
    if len(runs) < len(note.runs):
        error = "one of its runs is gone"
    elif note.status not in ("finished", "unknown") and not any(run.completed for run in runs):
        error = note.status + (f": {last_words(note.error)}" if note.error else "")
    noted = set(map(str, note.runs))
    for run in runs if error else ():
        if run.path in noted:
            run.job_error, run.linked = error, True
            run.live |= note.status == "running"
