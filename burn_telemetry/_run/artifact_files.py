"""Putting files and folders in place whole, so that a kill or a full disk leaves no half."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from burn_telemetry._journal.child_logs import new_draft, remove
from burn_telemetry._journal.files import link_or_copy
from burn_telemetry._journal.layout import RunFolder, Segment


class ArtifactFiles:
    """The `artifacts/` folder of a run. Methods raise `OSError`, and then have replaced nothing."""

    def __init__(self, folder: RunFolder, segment: Segment) -> None:
        self._folder = folder
        self._segment = segment

    def copy(self, source: Path, target: Path, keep_as: Path | None = None) -> None:
        """A real copy: a hard link would change when the user rewrites the file in place.

        What was at `target` goes to `keep_as`. Either way, its aliases keep their files.
        """
        copy: Callable[[Path, Path], object] = shutil.copyfile
        if source.is_dir():
            copy = partial(shutil.copytree, ignore_dangling_symlinks=True)
        self._put(partial(copy, source), target, keep_as)

    def link(self, existing: Path, target: Path, keep_as: Path | None = None) -> None:
        def make(draft: Path) -> None:
            try:
                draft.symlink_to(os.path.relpath(existing, target.parent.resolve()))
            except OSError:  # a file system without links
                _share(existing, draft)

        self._put(make, target, keep_as)

    def vacate(self, target: Path, keep_as: Path | None = None) -> None:
        self._set_aside(target, keep_as)
        remove(target)

    def aliases(self) -> dict[Path, Path]:
        """Each alias that is a link, to the real path that it names."""
        links = filter(Path.is_symlink, self._folder.artifacts.rglob("*"))
        return {link: link.resolve() for link in links if link.exists()}

    def _put(self, make: Callable[[Path], object], target: Path, keep_as: Path | None) -> None:
        draft = new_draft(self._folder, self._segment)
        old = draft.with_suffix(".old.draft")
        try:
            make(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            self._set_aside(target, keep_as)
            if os.path.lexists(target) and (_is_folder(target) or _is_folder(draft)):
                target.rename(old)
            os.replace(draft, target)
        except BaseException:
            if os.path.lexists(old) and not os.path.lexists(target):
                old.rename(target)
            raise
        finally:
            for leftover in (draft, old):
                with contextlib.suppress(OSError):  # closing the run removes it
                    remove(leftover)

    def _set_aside(self, target: Path, keep_as: Path | None) -> None:
        if target.is_symlink() or not target.exists():
            return
        if keep_as is not None:
            self._put(partial(_share, target), keep_as, None)
        real = target.resolve()
        for link, named in self.aliases().items():
            if named.is_relative_to(real) and keep_as is not None:
                self.link(keep_as.resolve() / named.relative_to(real), link)
            elif named.is_relative_to(real):
                self._put(partial(_share, named), link, None)


def _share(stored: Path, draft: Path) -> None:
    if stored.is_dir():
        shutil.copytree(stored, draft, copy_function=link_or_copy)
    else:
        link_or_copy(stored, draft)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
