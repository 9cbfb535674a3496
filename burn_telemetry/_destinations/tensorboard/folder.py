"""Finding a run a folder to itself, as TensorBoard reads all files in one folder as one run."""

from __future__ import annotations

import os
from pathlib import Path

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.output_files import is_shared, own_names
from burn_telemetry._journal.claims import claim
from burn_telemetry._journal.files import load_json, write_json
from burn_telemetry._model.naming import path_part

_OWNER = ".run.json"


def own_folder(run: RunInfo, root: Path) -> Path:
    """`root` if the run is alone there, else a folder in it. Every rank and attempt agrees."""
    owner = {"id": run.id, "key": run.key}
    folders = [root / name for name in own_names(run)]
    if not is_shared(run, root):
        folders.insert(0, root)
    for folder in folders:
        found = load_json(folder / _OWNER)
        if found is None and _is_left_by(run, folder):  # the note is damaged, as by a power cut
            write_json(folder / _OWNER, owner)
            return folder
        if found == owner:
            return folder
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        names = os.listdir(folder)
        foreign = any("tfevents" in name and name != file_name(run) for name in names)
        if (_OWNER in names or not foreign) and claim(folder / _OWNER, owner):
            return folder
    return folders[-1]


def _is_left_by(run: RunInfo, folder: Path) -> bool:
    """Whether the event file in `folder` is this run's. The note is always written before it."""
    return (folder / _OWNER).is_file() and (folder / file_name(run)).is_file()


def file_name(run: RunInfo) -> str:
    return f"events.out.tfevents.{int(run.started)}.{path_part(run.id)}"


def link(place: Path, target: Path, run_dir: Path) -> None:
    """Points `place` at `target`. Only an earlier link is ever replaced."""
    if place.is_symlink():
        place.unlink()
    elif place.exists():
        return
    place.parent.mkdir(parents=True, exist_ok=True)
    # Relative within the run's folder, so that the folder can be moved.
    inside = target.is_relative_to(run_dir)
    place.symlink_to(os.path.relpath(target, place.parent) if inside else target)
