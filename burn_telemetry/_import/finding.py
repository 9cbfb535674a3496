"""The old runs below a folder: which logs belong together, and to which Hydra job."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from burn_telemetry._import import hydra_jobs, lightning_csv
from burn_telemetry._import.event_files import event_logs, is_event_file
from burn_telemetry._import.hydra_jobs import OldJob, old_jobs
from burn_telemetry._import.logs import Log
from burn_telemetry._import.source import Source
from burn_telemetry._import.wandb_files import is_wandb_file, wandb_logs
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._read.state import holds_run


@dataclass
class OldRun:
    folder: Path
    #: One for each logger. A curve that several have is taken from the first.
    logs: list[Log]
    job: OldJob | None = None
    #: If its job has several runs: what tells this one apart, and the id of the first.
    child: dict[str, str] = field(default_factory=dict)
    parent: str | None = None

    @property
    def job_mark(self) -> str:
        """Stands for a job that has logged nothing, or not yet."""
        return fingerprint("job", str(self.job.folder if self.job else self.folder))

    @property
    def marks(self) -> list[str]:
        """The first is the run's id."""
        return [mark for log in self.logs for mark in log.marks] or [self.job_mark]


def find(source: Source, only: Path | None, passed_over: list[str]) -> list[OldRun]:
    """All below the source, or `only` that file. `passed_over` is told what is no old run."""
    events: dict[Path, list[Path]] = {}
    wandb: list[Path] = []
    tables: list[Log] = []
    files, job_folders = _walk(source, passed_over) if only is None else ([only], [])
    for path in files:
        if is_event_file(path.name):
            events.setdefault(path.parent, []).append(path)
        elif is_wandb_file(path.name):
            wandb.append(path)
        else:
            try:
                tables.append(lightning_csv.csv_log(source, path))
            except ValueError as error:
                passed_over.append(f"{source.label(path)}: {error}")
    # TensorBoard has the trainer's own steps, and a CSV has no times.
    logs = [*event_logs(source, events), *wandb_logs(source, wandb), *tables]
    jobs = old_jobs(source, job_folders)
    places: dict[Path, list[Log]] = {}
    for log in logs:
        place = next((each for each in source.upwards(log.folder) if each in jobs), log.folder)
        places.setdefault(place, []).append(log)
    sweeps = {jobs[place].sweep_dir for place in places if place in jobs} - {None}
    for job in jobs.values():
        if job.sweep_dir in sweeps:  # a job that failed early is part of its sweep all the same
            places.setdefault(job.folder, [])
    ordered = sorted(places, key=_in_order)
    return [run for place in ordered for run in _runs(place, places[place], jobs.get(place))]


def _walk(source: Source, passed_over: list[str]) -> tuple[list[Path], list[Path]]:
    """The loggers' files, and the folders of Hydra's jobs. No link to a folder is followed."""
    files, jobs = [], []

    def unlisted(error: OSError) -> None:
        passed_over.append(f"{source.label(Path(error.filename))}: {error.strerror}")

    for parent, folders, names in os.walk(source.root, onerror=unlisted):
        folder = Path(parent)
        if "journal" in folders and holds_run(folder):
            passed_over.append(f"{source.label(folder)}: it is one of our runs already")
            folders.clear()
            continue
        if hydra_jobs.FOLDER in folders:
            jobs.append(folder)
        folders.sort(key=lambda name: (len(name), name))
        logs = [n for n in sorted(names) if _is_log(n)]
        for path in (folder / name for name in (*logs, *folders)):
            if not path.is_symlink():
                files += [path] if path.name in logs else []
            elif not Path(os.path.realpath(path)).is_relative_to(source.root):
                passed_over.append(f"{source.label(path)}: it is a link that leaves the folder")
    return files, jobs


def _is_log(name: str) -> bool:
    return is_event_file(name) or is_wandb_file(name) or name.lower() == lightning_csv.FILE_NAME


def _runs(place: Path, logs: Sequence[Log], job: OldJob | None) -> list[OldRun]:
    """Loggers that have equally many logs in one job wrote side by side, as Lightning's do."""
    by_form: dict[str, list[Log]] = {}
    for log in logs:
        by_form.setdefault(log.form, []).append(log)
    for own in by_form.values():
        own.sort(key=lambda log: _in_order(log.folder))
    if len(set(map(len, by_form.values()))) > 1:
        groups = [[log] for log in logs]
    else:
        groups = [list(group) for group in zip(*by_form.values(), strict=True)]
    runs = [OldRun(group[0].folder, group, job) for group in groups] or [OldRun(place, [], job)]
    for run in runs if job and len(runs) > 1 else ():
        run.child = {"log": run.folder.relative_to(place).as_posix()}
        run.parent = None if run is runs[0] else runs[0].marks[0]
    return runs


def _in_order(path: Path) -> list[tuple[int, str]]:
    """So that `version_10` comes after `version_9`."""
    return [(len(part), part) for part in path.parts]
