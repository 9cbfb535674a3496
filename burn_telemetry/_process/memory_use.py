"""How much memory this process has, and how much it may have."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def resident() -> int | None:
    """In bytes."""
    with contextlib.suppress(OSError, psutil.Error):  # out of descriptors
        return psutil.Process().memory_info().rss
    return None


@functools.cache
def limit() -> int | None:
    """The machine's memory in bytes, or less if Slurm or a container has set a limit."""
    limits = []
    with contextlib.suppress(OSError):  # as above
        limits.append(psutil.virtual_memory().total)
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # this level has no limit
            limits.append(int(file.read_text()))
    return min(limits, default=None)


def _limit_files() -> list[Path]:
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    homes = {"": (_CGROUPS, "memory.max"), "memory": (_CGROUPS / "memory", "memory.limit_in_bytes")}
    files = []
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller in homes:
            (home, name), own = homes[controller], Path(group.lstrip("/"))
            files += [home / folder / name for folder in (own, *own.parents)]
    return files
