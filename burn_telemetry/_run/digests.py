"""Digests of files and folders, worked out off the training's thread."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable, Container
from pathlib import Path
from typing import NamedTuple

from burn_telemetry._journal import fetched
from burn_telemetry._journal.layout import as_name

_CHUNK = 1 << 20


class Digest(NamedTuple):
    sha256: str
    size: int


def digest_of(path: Path, only: Container[str] | None = None) -> Digest:
    """A file's SHA-256. A folder's is that of the lines `<SHA-256>  <relative path>`, by path.

    `only` limits a folder to the files of those names.
    """
    whole, size = hashlib.sha256(), 0
    if not path.is_dir():
        with fetched.open_file(path) as file:
            while chunk := file.read(_CHUNK):
                whole.update(chunk)
                size += len(chunk)
        return Digest(whole.hexdigest(), size)
    files = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    for name in sorted(file.relative_to(path).as_posix() for file in files if file.is_file()):
        if only is not None and as_name(name) not in only:
            continue
        part = digest_of(path / name)
        whole.update(os.fsencode(f"{part.sha256}  {name}\n"))
        size += part.size
    return Digest(whole.hexdigest(), size)


class Digester:
    """Calls each task in turn, on a thread that only exists while there is one to do."""

    def __init__(self, *, background: bool) -> None:
        self._background = background
        self._tasks: deque[Callable[[], None]] = deque()
        self._lock = threading.RLock()

    def submit(self, task: Callable[[], None]) -> None:
        with self._lock:
            self._tasks.append(task)
            if len(self._tasks) > 1:
                return
        if self._background:
            with contextlib.suppress(RuntimeError):  # at exit no thread starts, so this one works
                threading.Thread(target=self._work, name="bt-digest", daemon=True).start()
                return
        self._work()

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    def abandon(self) -> bool:
        """Drops the tasks that have not begun, and returns whether any was unfinished."""
        with self._lock:
            while len(self._tasks) > 1:
                self._tasks.pop()
            return self.busy

    def _work(self) -> None:
        more = True
        while more:
            try:
                self._tasks[0]()
            finally:
                with self._lock:
                    self._tasks.popleft()
                    more = bool(self._tasks)
