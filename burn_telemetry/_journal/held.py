"""The folder of a run that is being written, which may be moved, deleted or reused meanwhile."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path

from burn_telemetry._journal.files import json_object
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._process.system import path_of

#: Where a run is whose folder is gone. Nothing can be made below it.
NOWHERE = Path(os.devnull, "deleted-run")


class HeldFolder(RunFolder):
    """Its `path` follows the run through a rename, and never leads into another run."""

    def __init__(self, path: Path, run_id: str) -> None:
        super().__init__(path)
        self._run_id = run_id
        self._descriptor: int | None = None
        #: Whether the run has been seen on disk. If not, its folder may still have to be made.
        self._seen = self._id_in(path) == run_id
        if self._seen:
            # Without it a move cannot be followed, and counts as a deletion.
            with contextlib.suppress(OSError):
                self._descriptor = os.open(path, os.O_RDONLY)

    @property
    def path(self) -> Path:
        return self.locate() or NOWHERE

    def locate(self) -> Path | None:
        """Where the run is now, or None if it is gone."""
        found = self._id_in(self._path)
        if found == self._run_id:
            self._seen = True
            return self._path
        moved = None if self._descriptor is None else path_of(self._descriptor)
        if moved and self._id_in(moved) == self._run_id:
            self._path = moved
            return moved
        if found is not None:
            return None
        # Its identity file is damaged, cannot be read now, or was never stored.
        try:
            (self._path / "journal").stat()
        except (FileNotFoundError, NotADirectoryError):
            return None if self._seen else self._path
        except OSError:
            return self._path
        return self._path if moved is None or moved == self._path.resolve() else None

    def release(self) -> None:
        """Closes its handle on the folder. It goes on refusing to lead into another run."""
        self.locate()
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):  # nothing was written through it
                os.close(descriptor)

    @staticmethod
    def _id_in(path: Path) -> object:
        """Workers ask several times a round, so it makes as few calls as it can."""
        try:
            with open(_identity_of(path), "rb", buffering=0) as file:
                return _id_of(file.read())
        except (OSError, ValueError):
            return None


@functools.lru_cache(64)
def _identity_of(path: Path) -> str:
    return str(RunFolder(path).identity)


@functools.lru_cache(16)
def _id_of(data: bytes) -> object:
    return (json_object(data) or {}).get("id")
