"""Copying files and folders into the run."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from burn_telemetry._journal.files import link_or_copy
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.records import Alias, Artifact
from burn_telemetry._run.recorder import Recorder


class Artifacts:
    def __init__(self, folder: RunFolder, recorder: Recorder, earlier: Iterable[str]) -> None:
        self._folder = folder
        self._recorder = recorder
        #: The names that earlier attempts stored, and this one has not.
        self.earlier = set(earlier)

    def store(self, path: str | os.PathLike[str], name: str | None, overwrite: bool) -> Path:
        folder, recorder, source = self._folder, self._recorder, Path(os.path.expanduser(path))
        recorder.check_open()
        check_source(folder, source)
        name = Path(os.path.abspath(source)).name if name is None else name
        target = self._target(name, overwrite)
        try:
            pin_aliases(folder, target)
            store_copy(source, target)
        except OSError as error:
            recorder.skip(name, source, str(error))
        else:
            recorder.write(Artifact(time.time(), max(recorder.step, 0), name, target))
        recorder.raise_failure()
        return target

    def alias(self, existing: str, name: str, overwrite: bool) -> None:
        folder, recorder = self._folder, self._recorder
        recorder.check_open()
        source, target = folder.artifact(existing), self._target(name, overwrite)
        if not source.exists():
            if recorder.was_skipped(existing):
                return
            raise FileNotFoundError(f"the run has no artifact {existing!r}: log_artifact it first")
        source, target = source.resolve(), target.parent.resolve() / target.name
        if source.is_relative_to(target):
            raise ValueError(f"the alias {name!r} would replace the artifact it stands for")
        try:
            pin_aliases(folder, target)
            store_link(source, target)
        except OSError as error:
            recorder.skip(name, source, str(error))
        else:
            real = source.relative_to(folder.artifacts.resolve()).as_posix()
            recorder.write(Alias(time.time(), name, real))
        recorder.raise_failure()

    def _target(self, name: str, overwrite: bool) -> Path:
        """A resumed run redoes work, so it may replace what an earlier attempt stored, once."""
        target = self._folder.artifact(name)
        if os.path.lexists(target) and not overwrite and name not in self.earlier:
            raise FileExistsError(f"the run already has an artifact {name!r}: pass overwrite=True")
        self.earlier.discard(name)
        return target


def check_source(folder: RunFolder, source: Path) -> None:
    if not source.exists():
        raise FileNotFoundError(
            f"cannot log the artifact {source}: there is no such file or folder"
        )
    if not (source.is_file() or source.is_dir()):
        raise ValueError(f"cannot log the artifact {source}: it is not a file or a folder")
    if folder.artifacts.resolve().is_relative_to(source.resolve()):
        raise ValueError(f"cannot log the artifact {source}: it contains the run's own artifacts")


def store_copy(source: Path, target: Path) -> None:
    """A real copy, streamed: a hard link would change when the user rewrites the file in place."""
    if source.is_dir():
        _replace(
            target, lambda draft: shutil.copytree(source, draft, ignore_dangling_symlinks=True)
        )
    else:
        _replace(target, lambda draft: shutil.copyfile(source, draft))


def store_link(existing: Path, target: Path) -> None:
    try:
        _replace(target, lambda draft: draft.symlink_to(os.path.relpath(existing, target.parent)))
    except OSError:  # a file system without links
        store_copy(existing, target)


def pin_aliases(folder: RunFolder, target: Path) -> None:
    """Gives the aliases of `target` its present files, so "best" stays the best when it changes."""
    if target.is_symlink() or not target.exists():
        return
    real = target.resolve()
    for link in [path for path in folder.artifacts.rglob("*") if path.is_symlink()]:
        if link.exists() and (source := link.resolve()).is_relative_to(real):
            if source.is_dir():
                _replace(link, partial(shutil.copytree, source, copy_function=link_or_copy))
            else:
                _replace(link, partial(link_or_copy, source))


def _replace(target: Path, make: Callable[[Path], object]) -> None:
    """Puts the new artifact in place whole, so a kill never leaves half of one."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (target.with_name(f".{os.urandom(6).hex()}") for _ in range(2))
    try:
        make(draft)
        if os.path.lexists(target) and (target.is_dir() or draft.is_dir()):
            target.rename(old)
        os.replace(draft, target)
    finally:
        for leftover in (draft, old):
            if leftover.is_dir() and not leftover.is_symlink():
                shutil.rmtree(leftover, ignore_errors=True)
            else:
                leftover.unlink(missing_ok=True)
