"""Files that appear whole or not at all: each is written as a hidden draft beside its place."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from burn_telemetry._process import system


@contextlib.contextmanager
def replacing(path: Path, *, only_writer: bool = False) -> Iterator[Path]:
    """Gives the path of a draft to write. It takes the place of `path` unless the block raises.

    With `only_writer` the draft always has the same name, so that a large one which a kill has left
    is written over the next time.
    """
    with _draft(path, "draft" if only_writer else os.urandom(6).hex()) as draft:
        yield draft
        system.replace(draft, path)


def create_bytes(path: Path, data: bytes, mode: int = 0o666) -> bool:
    """Creates `path` unless it exists. Of several processes, exactly one gets True.

    The file has the permissions `mode`, less the umask, before anything is written to it.
    """

    def create(new: Path) -> None:
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)

    with _draft(path, os.urandom(6).hex()) as draft:
        create(draft)
        try:
            # A hard link appears whole, and is atomic on NFS, where locks may not work.
            os.link(draft, path)
        except FileExistsError:
            return False
        except OSError:  # the file system has no links
            try:
                create(path)
            except FileExistsError:
                return False
    return True


@contextlib.contextmanager
def _draft(path: Path, mark: str) -> Iterator[Path]:
    draft = path.with_name(f".{path.name}.{mark}")
    try:
        yield draft
    finally:
        with contextlib.suppress(OSError):  # it has been renamed, or could not be made
            draft.unlink()
