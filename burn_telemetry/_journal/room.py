"""The room that a run takes on the disk, and the mark that is left when it is removed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from burn_telemetry._journal.layout import RunFolder

#: `clean --runs` renames `journal/` to this, and then empties it. A sweep's job keeps the folder.
REMOVED = ".removed-run"


def was_removed(run_dir: Path) -> bool:
    """Whether the run that was in `run_dir` was removed on purpose, and no other is there now."""
    return os.path.isdir(run_dir / REMOVED) and not os.path.isdir(RunFolder(run_dir).journal)


def size_of_run(run_dir: Path) -> int:
    """The bytes of all files in a run's folder, whoever wrote them, without the runs below it."""
    return sum(size for _, size in sizes_in(run_dir))


def sizes_in(run_dir: Path) -> Iterator[tuple[Path, int]]:
    """Each file of a run's folder with its bytes. A link, or a file's second name, has none."""
    seen: set[tuple[int, int]] = set()
    for parent, folders, files in os.walk(run_dir):
        here = Path(parent)
        # A run that is stored as an artifact is a part of this one.
        if not here.is_relative_to(RunFolder(run_dir).artifacts):
            folders[:] = [n for n in folders if not os.path.exists(RunFolder(here / n).identity)]
        folders.sort()
        for path in (here / name for name in sorted(files)):
            with contextlib.suppress(OSError):  # a live run has just removed it
                status = path.lstat()
                is_new = (status.st_dev, status.st_ino) not in seen
                if status.st_nlink > 1:
                    seen.add((status.st_dev, status.st_ino))
                yield path, status.st_size if is_new and not path.is_symlink() else 0
