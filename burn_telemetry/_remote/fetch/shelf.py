"""The part of the user's cache that holds what was fetched from one bucket or host."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path

import filelock

from burn_telemetry._journal.files import is_folder, read_json, write_json
from burn_telemetry._process import system
from burn_telemetry._read import cache

#: Folders and downloads are removed once nobody has asked for them for this many seconds.
KEPT_FOR = 7 * 24 * 3600.0
#: A file in the folder of an attached job that is still at work, or has more to send.
UNSENT = "unsent.json"


class Shelf:
    """It has a folder for each URL that was read and each attached job, and the downloads."""

    def __init__(self, site: str) -> None:
        self.path = _root() / digest(site)
        self.files, self.workplaces = self.path / "files", self.path / "attached"
        for name in ("views", "files", "versions", "drafts"):
            (self.path / name).mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):  # another process is at it too
            _remove_unused(self.path.parent)

    def view(self, name: str) -> Path:
        return self.path / "views" / digest(name)

    def draft(self) -> Path:
        return self.path / "drafts" / os.urandom(8).hex()

    def put(self, path: Path, pieces: Iterable[bytes] = (), size: int | None = None) -> None:
        """Replaces `path` in one step. With `size`, it is a stand-in, which takes no room."""
        draft = self.draft()
        try:
            with draft.open("wb") as file:
                file.writelines(pieces)
                if size is not None:
                    file.truncate(size)
            system.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def turn(self, name: str) -> Iterator[None]:
        """Keeps other processes waiting, so that the ranks of a job fetch a file only once."""
        with filelock.FileLock(self.path / "versions" / f"{digest(name)}.lock"):
            yield

    def has(self, download: Path, version: str, size: int) -> bool:
        record = self._record(download)
        if (read_json(record) or {}).get("version") != version:
            return False
        cache.note_use(record)
        return download.is_file() and download.stat().st_size == size

    def note(self, download: Path, version: str | None) -> None:
        name = str(download.relative_to(self.files))
        write_json(self._record(download), {"version": version, "file": name})

    def _record(self, download: Path) -> Path:
        return self.path / "versions" / f"{digest(str(download))}.json"


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


def remove(path: Path) -> None:
    if is_folder(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def make_folder(path: Path, root: Path) -> None:
    """Makes `path` and each folder down to it a real one, in place of any file or link."""
    for part in path.relative_to(root).parts:
        root = root / part
        if root.is_symlink() or root.is_file():
            root.unlink()
        root.mkdir(exist_ok=True)


def _root() -> Path:
    example = cache.cache_file("fetched", "/")
    with contextlib.suppress(OSError):  # as in a container whose home cannot be written
        if example is not None:
            example.parent.mkdir(0o700, parents=True, exist_ok=True)
            (root := example.parent / "remote").mkdir(0o700, exist_ok=True)
            if os.access(root, os.W_OK):
                return root.resolve()
    return _temporary()


@functools.cache
def _temporary() -> Path:
    path, owner = Path(tempfile.mkdtemp(prefix="burn-telemetry-")).resolve(), os.getpid()
    atexit.register(lambda: remove(path) if os.getpid() == owner else None)
    return path


def _remove_unused(root: Path) -> None:
    """Looks at most once a day."""
    mark, now = root / "trimmed", time.time()
    if mark.exists() and now - mark.stat().st_mtime < KEPT_FOR / 7:
        return
    mark.touch()
    for kind in ("views", "drafts", "versions", "attached"):
        for path in list(root.glob(f"*/{kind}/*")):
            if now - path.lstat().st_mtime > KEPT_FOR and not (path / UNSENT).exists():
                name = (read_json(path) or {}).get("file") if path.suffix == ".json" else None
                if name and (download := path.parent.parent / "files" / name).is_file():
                    download.unlink()
                remove(path)
