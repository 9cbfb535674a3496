"""Asking git about the user's repository, which we only ever read.

A command may be killed at its timeout, so none may hold a lock. That rules out `git diff`: it
rewrites the index even under `--no-optional-locks`, and a stale `index.lock` blocks every commit.
"""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
from pathlib import Path
from typing import Any

_TIMEOUT = 3.0
# Set inside git's hooks, where they would point every folder at the hook's repository.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
# A submodule's changes count even where .gitmodules says to ignore them.
_STATUS = ("status", "-uno", "--no-renames", "--ignore-submodules=untracked")


class GitError(Exception):
    """Git is missing, refused, or took too long."""


class GitTimeout(GitError):
    """As in a large work tree on a shared file system."""


def git(folder: str | Path, *words: str, given: bytes = b"", timeout: float | None = 0) -> bytes:
    """What git prints. A `timeout` of 0 is the short wait that the start of a run can afford."""
    timeout = _TIMEOUT if timeout == 0 else timeout
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", *words],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _REDIRECTS},
            input=given,
            capture_output=True,
            timeout=timeout,
            check=True,
        ).stdout
    except subprocess.CalledProcessError as error:
        raise GitError(" ".join(error.stderr.decode(errors="replace").split())) from None
    except subprocess.TimeoutExpired:
        raise GitTimeout(f"git took more than {timeout:g} s") from None
    except OSError as error:
        raise GitError(f"git cannot be run: {error}") from None


@functools.lru_cache(32)
def git_state(folder: str) -> dict[str, Any]:
    """`commit`, `branch` and `dirty`, or the `error` that hides them. Empty outside a repository.

    Files that git does not track leave it clean, since a run's own output is among those.
    """
    try:
        return _state(folder)
    except GitError as error:
        above = (Path(folder), *Path(folder).parents)
        in_repository = any(os.path.exists(path / ".git") for path in above)
        return {"error": str(error)} if in_repository else {}


def changed_paths(root: Path) -> list[str]:
    """The tracked files and submodules that differ from the commit, staged or not."""
    return [entry[3:] for entry in listed(git(root, *_STATUS, "--porcelain", "-z"))]


def submodules(root: Path) -> list[str]:
    """The paths that `.gitmodules` names."""
    if (root / ".gitmodules").is_file():
        with contextlib.suppress(GitError):  # it names none
            found = git(root, "config", "-z", "-f", ".gitmodules", "--get-regexp", r"\.path$")
            return [entry.partition("\n")[2] for entry in listed(found)]
    return []


def listed(output: bytes) -> list[str]:
    """The entries that a command has printed under `-z`."""
    return [os.fsdecode(entry) for entry in output.split(b"\0") if entry]


def _state(folder: str) -> dict[str, Any]:
    try:
        lines = _lines(git(folder, *_STATUS, "--porcelain=v2", "--branch", "--no-ahead-behind"))
    except GitTimeout:
        commit, branch = _lines(git(folder, "rev-parse", "HEAD", "--abbrev-ref", "HEAD"))
        return {"commit": commit, "branch": None if branch == "HEAD" else branch, "dirty": None}
    head = dict(line[2:].partition(" ")[::2] for line in lines if line.startswith("# "))
    return {
        "commit": None if head["branch.oid"] == "(initial)" else head["branch.oid"],
        "branch": None if head["branch.head"] == "(detached)" else head["branch.head"],
        "dirty": any(not line.startswith("#") for line in lines),
    }


def _lines(output: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in output.splitlines()]
