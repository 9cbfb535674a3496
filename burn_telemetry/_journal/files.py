"""Small files and growing files that survive a kill at any moment."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from burn_telemetry._journal.drafts import create_bytes, replacing
from burn_telemetry._process.system import open_descriptor


def write_json(path: Path, data: Any) -> None:
    write_bytes(path, json.dumps(data).encode())


def write_bytes(path: Path, data: bytes) -> None:
    """Replaces `path` in one step."""
    with replacing(path) as draft:
        draft.write_bytes(data)


def create_json(path: Path, data: Any) -> bool:
    """Creates `path` unless it exists. Of several processes, exactly one gets True."""
    return create_bytes(path, json.dumps(data).encode())


def read_json(path: Path) -> dict[str, Any] | None:
    """The object in `path`; None if the file is missing, unreadable or something else."""
    try:
        return load_json(path)
    except OSError:
        return None


def load_json(path: Path) -> dict[str, Any] | None:
    """As `read_json`, but a file that is there and cannot be read raises `OSError`."""
    try:
        return json_object(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None


def json_object(text: bytes) -> dict[str, Any] | None:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def is_folder(path: Path) -> bool:
    """A link to a folder is none."""
    return path.is_dir() and not path.is_symlink()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For a stored artifact's file: it is replaced, never changed, so a hard link keeps it."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


class AppendFile:
    """A destination's output file, cut back on opening to the `size` known to be delivered.

    Keeping `size` in `RunInfo.state` is what makes delivery to a file exactly once.
    """

    def __init__(self, path: Path, size: int = 0) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A run folder from someone else could hold a link to any file of the user's.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        self._file = os.fdopen(open_descriptor(path, flags, follow_link=False), "ab", buffering=0)
        self.path = path
        self._torn = False
        self.size = min(size, os.fstat(self._file.fileno()).st_size)
        self.truncate(self.size)

    def append(self, data: bytes) -> None:
        """Writes all of `data` or, raising, none of it."""
        rest = memoryview(data)
        if self._torn:
            self.truncate(self.size)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._torn = True
            # If the disk refuses this too, the next append or opening cuts the file back.
            with contextlib.suppress(OSError):
                self.truncate(self.size)
            raise
        self.size += len(data)

    def truncate(self, size: int) -> None:
        self._file.truncate(size)
        self.size, self._torn = size, False

    def close(self) -> None:
        self._file.close()
