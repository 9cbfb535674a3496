"""What we save beside a job's `.hydra/config.yaml`, so that the job can be run again from it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._model.records import SweepJob

FILE = "burn-telemetry.json"


class Pin(NamedTuple):
    """A config value in which `${run_name:}` was replaced by the name."""

    path: list[Any]
    raw: str
    value: str


class SavedJob(NamedTuple):
    """Nothing in it is secret."""

    #: A digest of the config. With other settings, a job run from this config is another job.
    settings: str
    fingerprints: tuple[str, str]
    name: str
    dir: str
    sweep: SweepJob | None
    sweep_dir: str | None
    overrides: list[str]
    choices: dict[str, Any]
    launch: dict[str, Any]
    pins: list[Pin]


def write(folder: Path, job: SavedJob) -> None:
    write_json(folder / FILE, job._asdict())


def read(folder: Path) -> SavedJob | None:
    try:
        job = SavedJob(**read_json(folder / FILE) or {})
        own, shared = job.fingerprints
        return job._replace(
            fingerprints=(own, shared),
            sweep=job.sweep and SweepJob(*job.sweep),
            overrides=[*map(str, job.overrides)],
            choices={**job.choices},
            launch={**job.launch},
            pins=[Pin(*pin) for pin in job.pins],
        )
    except (TypeError, ValueError):  # there is none, or it is damaged: the config still runs
        return None
