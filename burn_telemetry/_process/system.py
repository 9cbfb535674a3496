"""Calls that differ by operating system, so that no other room has to ask which one this is."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import sys
from collections.abc import Callable
from pathlib import Path

#: What a shell reports for a program that SIGPIPE has ended.
BROKEN_PIPE_EXIT = 141
_FICLONE = 0x40049409


def open_descriptor(path: Path, flags: int, *, follow_link: bool = True) -> int:
    """As `os.open`, for bytes: Windows would translate line ends."""
    flags |= getattr(os, "O_BINARY", 0) | (0 if follow_link else getattr(os, "O_NOFOLLOW", 0))
    return os.open(path, flags, 0o666)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Leaves the file's position alone, so threads and forks can share the descriptor."""
    return os.pread(descriptor, size, offset)


def write_at(descriptor: int, data: bytes, offset: int) -> int:
    """Leaves the file's position alone too. Returns how much was written."""
    return os.pwrite(descriptor, data, offset)


def flush_to_disk(path: Path) -> None:
    """Returns once a file's content, or the names in a folder, would outlive a power cut."""
    # Windows syncs no folder, and a file only through a handle that may write.
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # its file system has no such call
            raise
    finally:
        os.close(descriptor)


def clone_file(source: Path, target: Path) -> bool:
    """Tries for a copy that takes no room until it is changed, as on XFS and Btrfs."""
    if sys.platform == "linux" and source.is_file():
        import fcntl

        with contextlib.suppress(OSError), source.open("rb") as old, target.open("wb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
            return True
    return False


def is_readable(descriptor: int, timeout: float) -> bool:
    """Waits up to `timeout` seconds for a pipe. `select.select` refuses high descriptors."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(timeout * 1000))


def at_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`, which a system that cannot fork lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def path_of(descriptor: int) -> Path | None:
    """Where an open file or folder is now. None if the system does not say."""
    with contextlib.suppress(OSError):  # there is no /proc, or the descriptor is closed
        if sys.platform == "darwin":
            import fcntl

            found = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
            return Path(os.fsdecode(found.partition(b"\0")[0]))
        return Path(os.readlink(f"/proc/self/fd/{descriptor}"))
    return None


def has_screen() -> bool:
    return sys.platform != "linux" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY")))


def can_move_cursor() -> bool:
    return os.name == "posix" and os.environ.get("TERM", "") not in ("dumb", "unknown")


def terminal_is_in_use(descriptor: int) -> bool:
    """Whether a line is being edited, as in pdb, or this is a background job."""
    import termios

    with contextlib.suppress(OSError, termios.error):  # it has gone, or is not the job's own
        if not termios.tcgetattr(descriptor)[3] & termios.ICANON:
            return True
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    return False
