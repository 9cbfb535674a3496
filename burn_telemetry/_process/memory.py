"""How much memory this process has, and how much it may have."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import sys
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def resident() -> int | None:
    """In bytes. Without /proc it is the peak so far."""
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb", 0) as file:  # not Linux
        return int(file.read(256).split()[1]) * mmap.PAGESIZE
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


@functools.cache
def limit() -> int | None:
    """The machine's memory in bytes, or less if Slurm or a container has set a limit."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):  # the system does not say
        limits.append(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)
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
