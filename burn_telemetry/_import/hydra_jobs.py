"""What the `.hydra/` folders of old jobs say: configs, overrides, and which keys were swept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from burn_telemetry._hydra.overrides import key_of, parse, values_of
from burn_telemetry._import.source import Source
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.records import SweepJob

FOLDER = ".hydra"


@dataclass
class OldJob:
    folder: Path
    #: As it was written. Resolving it would run the resolvers, and read this machine's variables.
    config: dict[str, Any] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)
    choices: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    sweep_dir: Path | None = None
    number: int | None = None
    sweep: SweepJob | None = None


def old_jobs(source: Source, folders: Sequence[Path]) -> dict[Path, OldJob]:
    jobs = {folder: _job(source, folder) for folder in folders}
    sweeps: dict[Path, list[OldJob]] = {}
    for job in jobs.values():
        if job.sweep_dir is not None:
            sweeps.setdefault(job.sweep_dir, []).append(job)
    for folder, members in sweeps.items():
        keys = _swept_keys(source, folder, members)
        for place, job in enumerate(members):
            number = place if job.number is None else job.number
            values = values_of(job.overrides, keys)
            job.sweep = SweepJob(fingerprint(str(folder)), number, values)
    return jobs


def _job(source: Source, folder: Path) -> OldJob:
    job, own = OldJob(folder), folder / FOLDER
    job.config = source.settings(own / "config.yaml", dict, job.problems)
    job.overrides = list(map(str, source.settings(own / "overrides.yaml", list, job.problems)))
    hydra = flatten(source.settings(own / "hydra.yaml", dict, job.problems), ".")
    for key, value in hydra.items():
        group = key.removeprefix("hydra.runtime.choices.")
        if group != key and not group.startswith("hydra/"):
            job.choices[group] = value
    above = source.upwards(folder)[1:]
    if type(hydra.get("hydra.job.num")) is int:
        job.number = hydra["hydra.job.num"]
    if job.number is not None or not hydra:
        job.sweep_dir = next((each for each in above if (each / "multirun.yaml").exists()), None)
    if job.sweep_dir is None and (
        job.number is not None or (not hydra and folder.name.isdecimal())
    ):
        job.sweep_dir = folder.parent
    return job


def _swept_keys(source: Source, folder: Path, jobs: Sequence[OldJob]) -> list[str]:
    """Those that the launch swept, though only one job may have run, and those that differ."""
    launch: dict[str, Any] = {}
    if folder.is_relative_to(source.root):
        launch = flatten(source.settings(folder / "multirun.yaml", dict, []), ".")
    params = "hydra.sweeper.params."
    lines = [f"{k.removeprefix(params)}={v}" for k, v in launch.items() if k.startswith(params)]
    typed = launch.get("hydra.overrides.task")
    lines += map(str, typed) if isinstance(typed, list) else ()
    swept = {key_of(line): parse(line).swept for line in lines}
    given = [{key_of(line): line for line in job.overrides} for job in jobs if job.overrides]
    keys = dict.fromkeys(key for own in given for key in own)
    return [key for key in keys if swept.get(key) or len({own.get(key) for own in given}) > 1]
