"""Copying files and folders into the run."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from burn_telemetry._journal.files import link_or_copy
from burn_telemetry._journal.layout import RunFolder


def check_free(folder: RunFolder, name: str, overwrite: bool) -> Path:
    target = folder.artifact(name)
    if os.path.lexists(target) and not overwrite:
        raise FileExistsError(f"the run already has an artifact {name!r}: pass overwrite=True")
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
