"""What fetching needs of the place that a URL names, and the places that are folders on a disk."""

from __future__ import annotations

import abc
import contextlib
import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._journal.files import create_json, write_bytes
from burn_telemetry._model.notices import Once
from burn_telemetry._process import system

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

#: How many requests are made at once. OpenSSH allows ten sessions on a connection.
AT_ONCE = 8


class Listed(NamedTuple):
    """One name in a listing."""

    size: int = 0
    #: It changes whenever the content does, unless the file `is_recent`.
    version: str = ""
    #: Whether it was written so lately that a further change might keep its version.
    is_recent: bool = False
    is_folder: bool = False
    #: What a symbolic link leads to.
    link: str | None = None


class Place(abc.ABC):
    """A bucket or a disk. Paths start with a slash, and any thread may call any method.

    Each raises `FileNotFoundError` only for what is known to be absent, and else `FetchError`.
    """

    def __init__(self, site: str) -> None:
        #: Its URL without a path.
        self.site = site

    @abc.abstractmethod
    def listing(self, folder: str, count: Callable[[int], object]) -> dict[str, Listed]:
        """All that is at or below `folder`, by path. `count` hears of the names as they come."""

    @abc.abstractmethod
    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        """Fewer bytes if the file ends before `end`."""

    @abc.abstractmethod
    def create(self, path: str, data: dict[str, Any]) -> bool:
        """Makes a JSON file unless it exists. Of several callers, exactly one gets True."""

    @abc.abstractmethod
    def put(self, path: str, data: bytes) -> None:
        """Readers see the old file or the new one, never a part."""


class Disk(Place):
    """A place with real folders and links."""

    def __init__(self, site: str) -> None:
        super().__init__(site)
        self._once = Once()

    def listing(self, folder: str, count: Callable[[int], object]) -> dict[str, Listed]:
        def names_in(path: str) -> dict[str, Listed]:
            try:
                names = self.names_in(path)
            except FileNotFoundError:
                return {}
            except PermissionError:
                # As on a local disk, other people's closed folders do not end the search.
                if path == folder or {"journal", "artifacts"} & {*path[len(folder) :].split("/")}:
                    raise FetchError(f"cannot list {self.site}{path}: permission denied") from None
                why = "(permission denied), so runs in it are left out."
                self._once.warn(path, f"cannot list {self.site}{path} {why}")
                return {}
            count(len(names))
            plain = (name for name in names if "/" not in name and name not in ("", ".", ".."))
            return {posixpath.join(path, name): names[name] for name in plain}

        top = self.file_at(folder)
        found: dict[str, Listed] = {}
        below = {folder: top} if top else {}
        while below:
            found |= below
            level = [path for path, each in below.items() if each.is_folder]
            below = {p: each for names in at_once(names_in, level) for p, each in names.items()}
        return found

    def put(self, path: str, data: bytes) -> None:
        self.write(draft := draft_beside(path), 0, data)
        self.rename(draft, path)

    @abc.abstractmethod
    def file_at(self, path: str) -> Listed | None:
        """Follows a link. None if there is nothing."""

    @abc.abstractmethod
    def names_in(self, folder: str) -> dict[str, Listed]:
        """Its files, folders and links. It may also raise `PermissionError`."""

    @abc.abstractmethod
    def write(self, path: str, offset: int, data: bytes) -> None:
        """Writes into a file, which is made if need be, as are its folders."""

    @abc.abstractmethod
    def link(self, path: str, target: str) -> None:
        """Makes a symbolic link, and its folders."""

    @abc.abstractmethod
    def rename(self, path: str, to: str) -> None:
        """Replaces `to` in one step."""

    @abc.abstractmethod
    def remove(self, path: str) -> None:
        """Removes a file or link, if it is there."""


class LocalDisk(Disk):
    """For `file://`."""

    def names_in(self, folder: str) -> dict[str, Listed]:
        found = {}
        with self._errors(folder, PermissionError), os.scandir(folder) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):  # a live run has just removed it
                    facts = entry.stat(follow_symlinks=False)
                    if entry.is_symlink():
                        found[entry.name] = Listed(link=os.readlink(entry))
                    elif listed := listed_of(facts.st_mode, facts.st_size, facts.st_mtime):
                        found[entry.name] = listed
        return found

    def file_at(self, path: str) -> Listed | None:
        with contextlib.suppress(FileNotFoundError), self._errors(path):
            facts = os.stat(path)
            return listed_of(facts.st_mode, facts.st_size, facts.st_mtime)
        return None

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        with self._errors(path), open(path, "rb") as file:
            file.seek(start)
            return file.read(None if end is None else end - start)

    def create(self, path: str, data: dict[str, Any]) -> bool:
        with self._errors(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return create_json(Path(path), data)

    def write(self, path: str, offset: int, data: bytes) -> None:
        with self._errors(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "r+b" if offset else "wb") as file:
                file.seek(offset)
                file.write(data)

    def put(self, path: str, data: bytes) -> None:
        with self._errors(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_bytes(Path(path), data)

    def link(self, path: str, target: str) -> None:
        with self._errors(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(target, path)

    def rename(self, path: str, to: str) -> None:
        with self._errors(to):
            system.replace(Path(path), Path(to))

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._errors(path):
            os.unlink(path)

    @contextlib.contextmanager
    def _errors(self, path: str, *passed: type[OSError]) -> Iterator[None]:
        try:
            yield
        except NotADirectoryError:
            raise FileNotFoundError(path) from None
        except OSError as error:
            if isinstance(error, (FileNotFoundError, *passed)):
                raise
            raise FetchError(f"{self.site}{path}: {error.strerror or error}") from None


def draft_beside(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), f".draft-{os.urandom(8).hex()}")


def listed_of(mode: int, size: int, modified: float) -> Listed | None:
    """None for what is neither a file nor a folder, such as a pipe."""
    if stat.S_ISDIR(mode):
        return Listed(is_folder=True)
    # SFTP gives whole seconds.
    tick = 0.02 if modified % 1 else 2.0
    is_recent = abs(time.time() - modified) < tick
    return Listed(size, f"{size}-{modified}", is_recent) if stat.S_ISREG(mode) else None


def at_once(
    function: Callable[[_Item], _Result], items: list[_Item], most: int = AT_ONCE
) -> list[_Result]:
    """`function` of each item, several at a time. The first error ends it."""
    if len(items) < 2:
        return list(map(function, items))
    pool, waits = ThreadPoolExecutor(most, "bt-fetch"), True
    try:
        return list(pool.map(function, items))
    except KeyboardInterrupt:
        waits = False
        raise
    finally:
        pool.shutdown(waits, cancel_futures=True)
