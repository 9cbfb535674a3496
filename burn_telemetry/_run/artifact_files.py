"""Putting artifacts in place and removing them, so that a kill or a power cut leaves no half."""

from __future__ import annotations

import contextlib
import errno
import filecmp
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from burn_telemetry._journal import unfetched
from burn_telemetry._journal.child_logs import new_draft, remove
from burn_telemetry._journal.files import is_folder, link_or_copy
from burn_telemetry._journal.layout import RunFolder, Segment, on_disk
from burn_telemetry._journal.ledger import Ledger, Stored, files_in, folders_of
from burn_telemetry._process.system import clone_file, flush_to_disk, replace, symlink


class ArtifactFiles:
    """The `artifacts/` folder of a run. Methods raise `OSError`, and then have replaced nothing."""

    def __init__(self, folder: RunFolder, segment: Segment) -> None:
        self._folder = folder
        self._segment = segment
        #: The folders in `artifacts/` whose new entries may not be on the disk yet.
        self._unsynced: set[str] = set()

    def copy_of(self, source: Path) -> contextlib.AbstractContextManager[Path]:
        """A real copy: a hard link would change when the user rewrites the file in place."""
        return self._draft(partial(_copy, source))

    def link_to(self, existing: str, name: str) -> contextlib.AbstractContextManager[Path]:
        """A link that leads to the artifact `existing` once it is put at `name`."""

        def make(draft: Path) -> None:
            source, place = self._folder.artifact(existing), self._folder.artifact(name).parent
            try:
                symlink(os.path.relpath(source.resolve(), place.resolve()), draft)
            except OSError:  # a file system without links
                _share(unfetched.fetch(source), draft)

        return self._draft(make)

    def put(self, ready: Path, name: str) -> None:
        """Renames `ready` to the artifact `name`, in place of what is there."""
        folder = self._folder.now()
        target, old = folder.artifact(name), folder.replaced_artifact(name)
        self._make_parents(name)
        if not (os.path.lexists(target) and (is_folder(target) or is_folder(ready))):
            replace(ready, target)
            with contextlib.suppress(OSError):  # the new file overrules it
                unfetched.remove_ticket(target)
            return
        # A folder takes two renames. After a kill between them, `restore` finds the old files.
        remove(old)
        target.rename(old)
        try:
            ready.rename(target)
        except BaseException:
            if not os.path.lexists(target):
                old.rename(target)
            raise

    def restore(self, name: str) -> None:
        """Ends a replacement of `name`: its old files go, or go back if the place is empty."""
        folder = self._folder.now()
        target, old = folder.artifact(name), folder.replaced_artifact(name)
        if os.path.lexists(old) and os.path.lexists(target):
            remove(old)
        elif os.path.lexists(old):
            old.rename(target)

    def link(self, existing: str, name: str) -> None:
        with self.link_to(existing, name) as link:
            self.put(link, name)

    def duplicate(self, existing: str, name: str) -> None:
        """Gives the files of `existing` a second name, which keeps them when it is replaced."""
        source, target = self._folder.artifact(existing), self._folder.artifact(name)
        if not unfetched.is_unfetched(source.resolve()):
            with self._draft(partial(_share, source)) as draft:
                self.put(draft, name)
            return
        with self._draft(partial(_share, unfetched.ticket_of(source.resolve()))) as draft:
            self._make_parents(name)
            replace(draft, unfetched.ticket_of(target))
        remove(target)  # an alias's link

    def share_equal_files(self, existing: str, name: str) -> None:
        """Frees the room of the files that the two have in common."""
        theirs, ours = self._folder.artifact(existing), self._folder.artifact(name)
        sizes, own_sizes = files_in(theirs), files_in(ours)
        for inside in (on_disk(n) for n, size in own_sizes.items() if sizes.get(n) == size):
            # Compared through a link, as the other rank may replace its file at any moment.
            with self._draft(partial(os.link, theirs / inside)) as link:
                filecmp.clear_cache()
                if filecmp.cmp(link, ours / inside, shallow=False):
                    os.replace(link, ours / inside)

    def note_new(self, name: str) -> None:
        self._unsynced.update(("..", ".", *folders_of(name)))

    def sync(self) -> None:
        """Returns once all names so far would outlive a power cut."""
        root = self._folder.artifacts
        for name in sorted(self._unsynced, reverse=True):
            with contextlib.suppress(FileNotFoundError):  # it has been removed since
                flush_to_disk(root / on_disk(name))
            self._unsynced.remove(name)

    def _make_parents(self, name: str) -> None:
        parent = self._folder.artifact(name).parent
        for path in map(self._folder.artifact, folders_of(name)):
            if unfetched.is_unfetched(path):  # a folder in its place would overrule its ticket
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(path))
        parent.mkdir(parents=True, exist_ok=True)
        self.note_new(name)

    @contextlib.contextmanager
    def _draft(self, make: Callable[[Path], object]) -> Iterator[Path]:
        draft = new_draft(self._folder, self._segment)
        try:
            make(draft)
            if not draft.is_symlink():
                sync_all(draft)
            yield draft
        finally:
            with contextlib.suppress(OSError):  # closing the run removes it
                remove(draft)


def own_files(ledger: Ledger, item: Stored) -> dict[Path, int]:
    """The files that go when `item` is removed, with their sizes."""
    try:
        path = ledger.folder.artifact(item.name)
    except ValueError:  # a link that leaves the run has taken its place
        return {}
    if item.reference:
        return {}
    if path.is_symlink():
        return {path: 0} if item.is_alias else {}
    files = ledger.files(item) if unfetched.lexists(path) else {}
    has_grown = item.files is None and item.size is not None and sum(files.values()) > item.size
    return {} if has_grown else files  # then someone else has written there


def delete(ledger: Ledger, item: Stored) -> None:
    """Removes its own files, and the folders that this leaves empty."""
    for file in own_files(ledger, item):
        unfetched.remove_ticket(file)
        file.unlink(missing_ok=True)
    with contextlib.suppress(ValueError):  # as in `own_files`
        remove_empty_folders(ledger.folder.artifact(item.name))
        for folder in folders_of(item.name):
            with contextlib.suppress(OSError):  # it holds more
                ledger.folder.artifact(folder).rmdir()


def remove_empty_folders(path: Path) -> None:
    for folder, _, _ in os.walk(path, topdown=False) if is_folder(path) else ():
        with contextlib.suppress(OSError):  # it holds more
            os.rmdir(folder)


def sync_all(path: Path) -> None:
    """Returns once a file, or all in a folder, would outlive a power cut."""
    for file in (path / on_disk(name) for name in files_in(path)):
        flush_to_disk(unfetched.ticket_of(file) if unfetched.is_unfetched(file) else file)
    for folder, _, _ in os.walk(path):
        flush_to_disk(Path(folder))


def can_be_renamed(path: Path, into: Path) -> bool:
    """Not across file systems, and not with links, which would lead elsewhere afterwards."""
    has_links = path.is_symlink() or any(each.is_symlink() for each in path.rglob("*"))
    return not has_links and path.stat().st_dev == into.stat().st_dev


def _copy(source: Path, draft: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, draft, copy_function=_copy_with_mode, ignore_dangling_symlinks=True)
    else:
        _clone_or_copy(source, draft)


def _copy_with_mode(source: str, target: str) -> None:
    _clone_or_copy(Path(source), Path(target))
    shutil.copystat(source, target)


def _clone_or_copy(source: Path, target: Path) -> None:
    if not clone_file(source, target):
        shutil.copyfile(source, target)


def _share(stored: Path, draft: Path) -> None:
    if stored.is_dir():
        shutil.copytree(stored, draft, symlinks=True, copy_function=link_or_copy)
    else:
        link_or_copy(stored, draft)
