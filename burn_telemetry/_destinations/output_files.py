"""What the destinations that write files for a viewer have in common: names and places."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._journal.claims import claim
from burn_telemetry._model.naming import path_part
from burn_telemetry.records import Definition

#: The nodes of a config that are about logging and not about the experiment.
OUR_NODES = ("logger", "telemetry")


def staged(run: RunInfo, name: str) -> tuple[str | None, str]:
    """`run.stage_of(name)`, except that "val/loss" and "eval/loss" in one run stay apart.

    The first prefix seen for a stage is dropped, and other prefixes are kept.
    """
    stage, rest = run.stage_of(name)
    if stage is None or rest == name:
        return stage, name
    prefix = name.partition("/")[0]
    first = run.state.setdefault("prefixes", {}).setdefault(stage, prefix)
    return stage, rest if prefix == first else name


def documents(run: RunInfo) -> dict[str, Mapping[str, Any]]:
    """What is known when the run starts, by title. The program's own settings come first."""
    config = dict(sorted(run.config.items(), key=lambda item: item[0] in OUR_NODES))
    return {"info": identity(run), "config": config, "environment": run.environment}


def identity(run: RunInfo) -> dict[str, Any]:
    """What says which run this is, and where it belongs."""
    facts: dict[str, Any] = {"name": run.name, "id": run.id, "project": run.project}
    facts.update(tags=list(run.tags), overrides=list(run.overrides))
    if run.sweep is not None:
        facts["sweep"] = {"id": run.sweep.id, "job": run.sweep.job, "values": run.sweep.values}
    if run.world_size > 1:
        facts.update(rank=run.rank, world_size=run.world_size)
    return {key: value for key, value in facts.items() if value not in (None, [])}


def metadata(definition: Definition | None) -> dict[str, str]:
    fields = ("unit", "format", "goal", "stage")
    return {field: value for field in fields if (value := getattr(definition, field, None))}


def own_names(run: RunInfo) -> list[str]:
    """Names for a run's output in a place it shares, from the plainest to one that is unique."""
    name = path_part(run.name)
    return [name, f"{name}-{path_part(run.id)[:40]}-{path_part(run.key)[:40]}"]


def is_shared(run: RunInfo, place: Path) -> bool:
    """Whether the other jobs of the run's sweep must be expected to write to `place` too."""
    if run.sweep is None or place.is_relative_to(run.dir):
        return False
    return path_part(run.name) not in (*place.parts, place.stem)


def start_if_free(
    path: Path, owner: str, is_taken: Callable[[], bool], start: Callable[[], object]
) -> bool:
    """Calls `start` to begin the file at `path`, unless it `is_taken`. Returns whether it did.

    Of several runs that try one path at once, only one gets as far as `is_taken`. `owner` tells
    them apart, and lets one of them try again after a failure.
    """
    lock = path.with_name(f".{path.name}.claim")
    if not claim(lock, {"owner": owner}):
        return False
    is_free = not is_taken()
    if is_free:
        start()
    lock.unlink()
    return is_free


def unwritable(folder: Path) -> list[str]:
    """Why no file can be made in `folder`, which need not exist yet.

    It tries a write, as permissions say nothing of a read-only mount, a quota or a full disk.
    """
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        return [f"the folder {folder} is not writable: {nearest} is not a folder"]
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        return [f"the folder {folder} is not writable ({nearest}: {error.strerror})"]
    return []
