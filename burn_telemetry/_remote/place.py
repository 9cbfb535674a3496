"""What a run's folder knows of its mirror, in `journal/remote/`, which is never uploaded."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._model.naming import path_part
from burn_telemetry._model.records import SweepJob
from burn_telemetry._remote.heads import Files, Version, files_as_data, files_from, in_run

#: A file's inode, size and time, which stay when it is renamed or gets a second name.
Stamp = tuple[int, int, int]


class Place(NamedTuple):
    """The run has the key `run` below `url`, and its processes upload under this `claim`."""

    url: str
    run: str
    claim: int

    @property
    def address(self) -> str:
        return in_run(self.url, self.run)


def key_of_run(run_id: str, sweep: SweepJob | None, parent: str | None = None) -> str:
    """`parent` is the key of the run that it is a child of."""
    # A run whose id is swept is that run in any sweep.
    is_of_sweep = sweep is not None and "telemetry.id" not in sweep.values
    return in_run(
        parent or (path_part(sweep.id) if sweep and is_of_sweep else ""), path_part(run_id)
    )


def own_folder(folder: Path) -> Path:
    return folder / "journal" / "remote"


def write_place(folder: Path, url: str, run: str, claim: int) -> None:
    own_folder(folder).mkdir(parents=True, exist_ok=True)
    write_json(own_folder(folder) / "place.json", Place(url, run, claim)._asdict())


def read_place(folder: Path) -> Place | None:
    stored = read_json(own_folder(folder) / "place.json") or {}
    try:
        return Place(str(stored["url"]), str(stored["run"]), int(stored["claim"]))
    except MALFORMED:
        return None


def version_mark(folder: Path, version: Version) -> Path:
    """An empty file, which shows that the files of this version came from this folder."""
    return own_folder(folder) / "v{}.{}.{}".format(*version)


def restoring_claim(folder: Path, claim: int, turn: int = 0) -> Path:
    """Names the rank that fetches the run. Only a folder that is not rank 0's has one."""
    return own_folder(folder) / f"c{claim}.{turn}.restoring"


def media_mark(folder: Path, claim: int, media_id: str) -> Path:
    """An empty file, which shows that a rank uploads the media files with this id itself."""
    return own_folder(folder) / f"c{claim}.{media_id}.media"


@dataclass
class Known:
    """The store's files as this folder last saw them, and the stamps of those that it has."""

    files: Files = field(default_factory=dict)
    stamps: dict[str, Stamp] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Known:
        """Raises `OSError` if the file is there and cannot be read."""
        with contextlib.suppress(FileNotFoundError):
            stored = json.loads((own_folder(folder) / "known.json").read_bytes())
            stamps = {name: tuple(stamp) for name, stamp in stored["stamps"].items()}
            return cls(files_from(stored["files"], {}), stamps)
        return cls()

    def write(self, folder: Path) -> None:
        own_folder(folder).mkdir(parents=True, exist_ok=True)
        stored = {"files": files_as_data(self.files, {}), "stamps": self.stamps}
        write_json(own_folder(folder) / "known.json", stored)


def stamp_of(path: Path) -> Stamp:
    facts = path.lstat()
    return facts.st_ino, facts.st_size, facts.st_mtime_ns
