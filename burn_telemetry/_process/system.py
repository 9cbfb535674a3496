"""Calls that differ by operating system, so that no other room has to ask which one this is."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

if sys.platform == "win32":
    from burn_telemetry._process import windows

#: What a shell reports for a program that SIGPIPE has ended.
BROKEN_PIPE_EXIT = 141
#: Whether `tee` works, which needs pseudo-terminals and pipes that can be polled.
CAN_COPY_OUTPUT = sys.platform != "win32"
#: Whether a library that wants a file's name can be given `/dev/fd/N`.
PIPES_HAVE_PATHS = sys.platform != "win32"
#: Windows allows symbolic links to few accounts, and cannot replace one that leads to a folder.
USES_SYMLINKS = sys.platform != "win32"
_FICLONE = 0x40049409
# How long Windows may refuse a rename because a reader or a virus scanner has the file open.
_BUSY_FOR = 2.0
# Windows' limit on a path, less what a run needs for the files below its folder.
_LONGEST_FOLDER = 259 - 90


def open_descriptor(path: Path, flags: int, *, follow_link: bool = True) -> int:
    """As `os.open` on Linux: for bytes, and the file can be renamed or deleted while it is open."""
    if sys.platform == "win32":
        if not follow_link and path.is_symlink():
            raise OSError(errno.ELOOP, "it is a link", str(path))
        return windows.open_shared(path, flags)
    return os.open(path, flags | (0 if follow_link else os.O_NOFOLLOW), 0o666)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Leaves the file's position alone, so threads and forks can share the descriptor."""
    if sys.platform == "win32":
        with windows.reopened(descriptor, offset, writing=False) as twin:
            return os.read(twin, size)
    return os.pread(descriptor, size, offset)


def write_at(descriptor: int, data: bytes, offset: int) -> int:
    """Leaves the file's position alone too. Returns how much was written."""
    if sys.platform == "win32":
        with windows.reopened(descriptor, offset, writing=True) as twin:
            return os.write(twin, data)
    return os.pwrite(descriptor, data, offset)


def replace(source: Path, target: Path) -> None:
    """As `os.replace`. On Windows it waits a moment for programs that have either file open."""
    if sys.platform == "win32":
        deadline = time.monotonic() + _BUSY_FOR
        while time.monotonic() < deadline:
            with contextlib.suppress(PermissionError):  # the last try raises it
                return os.replace(source, target)
            time.sleep(0.005)
    return os.replace(source, target)


def symlink(target: str, place: Path) -> None:
    """For a link that will be renamed or replaced. Raises `OSError` where there can be none."""
    if not USES_SYMLINKS:
        raise OSError(errno.ENOTSUP, "symbolic links are not used on Windows")
    place.symlink_to(target)


def relative_path(path: Path, start: Path) -> str:
    """With `/`, which every system reads. On another drive of Windows it stays absolute."""
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:
        return path.as_posix()


def folder_problem(folder: Path) -> str | None:
    """Why the files of a run may not fit below `folder`, and what to do about it."""
    length = len(str(folder))
    if sys.platform == "win32" and length > _LONGEST_FOLDER and not windows.has_long_paths():
        return (
            f"{folder} has {length} characters, and Windows refuses paths over 259, so some of the "
            f"run's files cannot be stored. Choose a folder of up to {_LONGEST_FOLDER} characters, "
            "or turn on Windows' LongPathsEnabled setting."
        )
    return None


def flush_to_disk(path: Path) -> None:
    """Returns once a file's content, or the names in a folder, would outlive a power cut."""
    # Windows syncs no folder, and a file only through a handle that may write.
    if os.name == "nt" and (path.is_dir() or not os.access(path, os.W_OK)) and path.exists():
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


def thread_clock() -> Callable[[], float]:
    """A function that gives any thread the processor time of the thread that made it.

    It gives 0 once that thread has ended, and on systems that keep no such clock, such as macOS.
    """
    if sys.platform == "win32":
        measure = partial(windows.thread_time, threading.get_native_id())
    elif hasattr(time, "pthread_getcpuclockid"):
        measure = partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    else:
        return lambda: 0.0

    def read() -> float:
        try:
            return measure()
        except OSError:
            return 0.0

    return read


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
