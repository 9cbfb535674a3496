"""The jobs that a sweep meant to run, and how far each got, stored in the sweep's folder."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._journal.frames import FORMAT_VERSION
from burn_telemetry._model.naming import path_part
from burn_telemetry._process.heartbeat import is_alive, is_local, last_seen, this_process
from burn_telemetry._process.system import relative_path

PLAN_FILE = "burn-telemetry-sweep.json"
#: Beside the jobs' folders, so that a job's note outlives its folder.
NOTES_FOLDER = ".burn-telemetry-jobs"
_WRONG_SHAPE = (AttributeError, KeyError, OverflowError, TypeError, ValueError)


class PlannedJob(NamedTuple):
    """`overrides` are all of the job's own, and `values` the swept ones. Neither holds secrets."""

    job: int
    name: str
    overrides: Sequence[str]
    values: Mapping[str, Any]


class SweepPlan(NamedTuple):
    """`id` is its runs' `sweep.id`. A sweeper that picks values as it goes may list no `jobs`.

    A launch that continues a sweep keeps its id, and adds the jobs that are new.
    """

    id: str
    keys: Sequence[str]
    jobs: Sequence[PlannedJob]
    #: `min` or `max` for each number that a job returns; none if the sweeper optimises nothing.
    directions: Sequence[str] = ()
    #: Whether the sweeper keeps its trials in a store, which may hold more than are listed here.
    stored_study: bool = False
    objective: str | None = None
    #: The command that launches it into this folder again, when run in `cwd`.
    command: Sequence[str] = ()
    cwd: str | None = None
    #: Equal for launches that continue one another.
    fingerprint: str | None = None
    #: Whether the first launch named the folder after the clock.
    clocked: bool = False
    #: The process that starts its jobs, as `this_process` gives it. None once that has ended.
    launcher: dict[str, Any] | None = None


class JobNote(NamedTuple):
    """What a job says of its latest start. A job without a note has not started, or logs nothing.

    `status` is that of the job's function: `running`, `killed`, or how it ended. It is `unknown`
    for a job on another machine that has opened a run and not said how it ended.
    """

    #: Hydra's output folder.
    dir: Path
    status: str = "running"
    error: str | None = None
    #: The folders of the runs that it opened.
    runs: Sequence[Path] = ()
    #: What the function returned, if that was a number or several.
    result: Any = None
    #: A digest of the job's config, without the part about logging.
    settings: str | None = None


def write_plan(sweep_dir: Path, plan: SweepPlan) -> None:
    sweep_dir.mkdir(parents=True, exist_ok=True)
    jobs = [job._asdict() for job in plan.jobs]
    write_json(sweep_dir / PLAN_FILE, {"format": FORMAT_VERSION, **plan._asdict(), "jobs": jobs})


def read_plan(sweep_dir: Path) -> SweepPlan | None:
    stored = read_json(sweep_dir / PLAN_FILE) or {}
    try:
        jobs = [
            PlannedJob(int(j["job"]), str(j["name"]), [*map(str, j["overrides"])], {**j["values"]})
            for j in stored["jobs"]
        ]
        return SweepPlan(
            str(stored["id"]),
            [*map(str, stored["keys"])],
            jobs,
            tuple(map(str, stored.get("directions", ()))),
            bool(stored.get("stored_study")),
            _text(stored.get("objective")),
            tuple(map(str, stored.get("command", ()))),
            _text(stored.get("cwd")),
            _text(stored.get("fingerprint")),
            bool(stored.get("clocked")),
            {**stored["launcher"]} if stored.get("launcher") else None,
        )
    except _WRONG_SHAPE:
        return None


def note_launcher(sweep_dir: Path, *, has_ended: bool) -> None:
    """Renews or removes this process's sign of life, unless another launch has taken the folder."""
    plan, own = read_plan(sweep_dir), this_process()
    if plan and plan.launcher and plan.launcher | {"pulse": own["pulse"]} == own:
        write_plan(sweep_dir, plan._replace(launcher=None if has_ended else own))


def write_job_note(sweep_dir: Path, sweep_id: str, job: int, note: JobNote) -> None:
    """Each job has a file of its own, as jobs on different machines cannot share one safely."""
    path = note_file(sweep_dir, sweep_id, job)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Relative, so that the sweep's folder can be moved.
    folder, *runs = (relative_path(each, sweep_dir) for each in (note.dir, *note.runs))
    write_json(path, {**note._asdict(), "dir": folder, "runs": runs, "process": this_process()})


def read_job_note(sweep_dir: Path, sweep_id: str, job: int) -> JobNote | None:
    stored = read_json(note_file(sweep_dir, sweep_id, job)) or {}
    try:
        status = str(stored["status"])
        error, process = _text(stored["error"]), stored["process"]
        if status == "running" and not is_alive(process):
            if is_local(process):
                status = "killed"
            elif stored["runs"]:  # the note has no pulse once a run is open, so only the runs know
                status = "unknown"
            else:
                status, error = "killed", last_seen(process)
        paths = [stored["dir"], *stored["runs"]]
        folder, *runs = (Path(os.path.abspath(sweep_dir / each)) for each in paths)
        settings = _text(stored["settings"])
        return JobNote(folder, status, error, runs, stored["result"], settings)
    except _WRONG_SHAPE:
        return None


def note_file(sweep_dir: Path, sweep_id: str, job: int) -> Path:
    return sweep_dir / NOTES_FOLDER / path_part(sweep_id) / f"{job}.json"


def _text(value: Any) -> str | None:
    return None if value is None else str(value)
