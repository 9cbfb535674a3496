"""A sweep's plan and its jobs' notes in a store."""

from __future__ import annotations

import posixpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from burn_telemetry._journal.files import read_json
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.naming import path_part
from burn_telemetry._read.state import read_state
from burn_telemetry._read.sweep_plan import NOTES_FOLDER, PLAN_FILE
from burn_telemetry._remote import heads, starts
from burn_telemetry._remote.place import key_of_run, read_place

if TYPE_CHECKING:
    from burn_telemetry._remote.store import Store


def plan_key(sweep_id: str) -> str:
    return f"{path_part(sweep_id)}/{PLAN_FILE}"


def note_key(sweep_id: str, job: object) -> str:
    return f"{path_part(sweep_id)}/{NOTES_FOLDER}/{path_part(sweep_id)}/{job}.json"


def note_for_store(path: Path, url: str) -> tuple[str, dict[str, Any]] | None:
    """The key and content of the job's note at `path`, with its runs' keys as their folders."""
    note, sweep, sweep_dir = read_json(path), path.parent.name, path.parents[2]
    if note is None:
        return None
    runs = []
    for folder in note.get("runs", ()):
        try:
            runs.append(posixpath.relpath(stored_key(sweep_dir / folder, url), sweep))
        except TelemetryError:  # it has been removed
            runs.append(folder)
    return note_key(sweep, path.stem), note | {"dir": [*runs, note.get("dir")][0], "runs": runs}


def stored_key(folder: Path, url: str) -> str:
    """The key that the run in `folder` has below `url`, or is to get there."""
    place = read_place(folder)
    if place is not None and place.url == url:
        return place.run
    info = read_state(folder).info
    is_child = info.parent is not None and set(info.child) != {"start"}
    above = read_json(folder.parent / "journal" / "run.json") or {}
    parent = stored_key(folder.parent, url) if is_child and above.get("id") == info.parent else None
    return key_of_run(info.id, info.sweep, parent)


def finished_note(store: Store, sweep_id: str, job: int) -> dict[str, Any] | None:
    """The job's note, if its function returned and its runs and their children are complete."""
    note = store.read_json(note_key(sweep_id, job))
    if not note or note.get("status") != "finished":
        return None
    for folder in note.get("runs", ()):
        key = posixpath.normpath(f"{path_part(sweep_id)}/{folder}")
        family = [] if key.startswith(("..", "/")) else list(heads.head_keys(store.list(key)))
        found = (list(heads.read_heads(store, run).values()) for run in family)
        if key not in family or not all(map(starts.is_complete, found)):
            return None
    return note
