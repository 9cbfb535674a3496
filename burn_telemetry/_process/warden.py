"""The first process of a `Subprocess`, which leads its process group.

It starts a child at once, which does the work. The warden stays responsive whatever an SDK does
there, and kills the whole group when the child or the program that started it is gone.

This file is run as a script and imports only the standard library, which keeps the warden small.
On Windows a job object does the warden's work, and the script is only the child.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import shutil
import signal
import sys
import threading
import time
from typing import NoReturn

#: Carries `sys.path`, so that the same modules are found however they got there.
PATH_VARIABLE = "_BT_PATH"
#: Asks the warden to kill and reap its child, which nothing else might do in a container.
KILL_REQUEST = "SIGVTALRM"
#: The system libraries of macOS may crash in a fork, so there a child is always a new program.
CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"
#: Stands for the parent's id in the arguments of a script that is to do the work itself.
GUARDED = "guarded"
_PARENT_CHECK_INTERVAL = 0.1
# More would starve it on a full machine, and `close` waits for it.
_NICENESS = 5


def fork_under_warden(parent: int, scratch: str) -> None:
    """Returns only in the child. Both survive the signals that were blocked at the start."""
    _survive_blocked_signals()
    if child := os.fork():
        _guard(child, parent, scratch)


def _survive_blocked_signals() -> set[int]:
    """Returns which they are."""
    blocked: set[int] = set(signal.pthread_sigmask(signal.SIG_BLOCK, ()))
    # Unlike an ignored or blocked signal, a handler is not passed on to the SDK's programs.
    for number in blocked:
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # we write to the terminal from the background
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return blocked


def _guard(child: int, parent: int, scratch: str) -> NoReturn:
    def kill_child(*_: object) -> None:
        with contextlib.suppress(ProcessLookupError):  # it has just ended by itself
            os.kill(child, signal.SIGKILL)

    def kill_when_orphaned() -> None:
        # The socket cannot tell: a forked DataLoader worker may hold it open.
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_INTERVAL)
        kill_child()

    try:
        signal.signal(getattr(signal, KILL_REQUEST), kill_child)
        os.close(0)
        threading.Thread(target=kill_when_orphaned, daemon=True).start()
        os.waitpid(child, 0)
        shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)
    raise SystemExit


def _start_child(parent: int, scratch: str, work: list[str]) -> None:
    """Returns only in a forked child."""
    os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))
    with contextlib.suppress(OSError, AttributeError):  # not allowed, or not Linux: it still works
        os.nice(_NICENESS)
        # When a batch process wakes up, it does not take the core from a training step.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if CAN_FORK:
        fork_under_warden(parent, scratch)
    else:
        command = [sys.executable, __file__, GUARDED, scratch, *work]
        survived = _survive_blocked_signals()
        child = os.posix_spawn(sys.executable, command, os.environ, setsigmask=survived)
        _guard(child, parent, scratch)


def _main() -> None:
    parent, scratch, entry, module, function = sys.argv[1:]
    del sys.argv[1:]
    if parent != GUARDED:
        _start_child(int(parent), scratch, [entry, module, function])
    elif sys.platform != "win32":
        _survive_blocked_signals()
    sys.path[:] = os.environ.pop(PATH_VARIABLE).split(os.pathsep)
    serve = importlib.import_module(entry).serve
    serve(lambda channel: getattr(importlib.import_module(module), function)(channel))


if __name__ == "__main__":
    _main()
