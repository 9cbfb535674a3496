"""Small questions whose answers differ by operating system."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path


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
