"""How the program ended, for the runs that it left open."""

from __future__ import annotations

import contextlib
import dis
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from burn_telemetry._process import patches


class ExitWatch:
    """`on_thread_error` is told of each exception that ends a thread."""

    def __init__(self, on_thread_error: Callable[[Any, BaseException], None]) -> None:
        self._on_thread_error = on_thread_error
        self._undo: list[patches.Undo] = []
        self._exit: SystemExit | None = None
        self._stack: TracebackType | None = None
        self._old_error: object = None

    def install(self) -> None:
        if not self._undo:
            self._old_error = getattr(sys, "last_value", None)
            self._undo = patches.hook_exits(self._note_exit)
            self._undo.append(patches.hook_thread_errors(self._on_thread_error))

    def uninstall(self) -> None:
        if not threading.main_thread().is_alive() and type(self.error()) is KeyboardInterrupt:
            _exit_by_ctrl_c()
        while self._undo:
            self._undo.pop()()
        self._exit = self._stack = self._old_error = None

    def error(self) -> BaseException | None:
        """At exit, what ended the program; None if it came to its end."""
        last: BaseException | None = getattr(sys, "last_value", None)
        interactive = hasattr(sys, "ps1") or sys.flags.interactive
        if last is not None and last is not self._old_error and not interactive:
            return last
        if self._exit is None or any(_returned(f) for f, _ in traceback.walk_tb(self._stack)):
            return None  # a caller that returned has caught the exit, and gone on
        return self._exit.with_traceback(self._stack)

    def _note_exit(self, error: SystemExit, caller: FrameType) -> None:
        if self._undo and threading.current_thread() is threading.main_thread():
            self._exit, self._stack = error, None
            for frame, line in traceback.walk_stack(caller):
                self._stack = TracebackType(self._stack, frame, frame.f_lasti, line)


def _exit_by_ctrl_c() -> None:
    """Python up to 3.12 forgets to, and exits with 1, if any `exec` has run since the interrupt.

    Closing a run may import a dataclass, which runs one. Another that is interrupted reminds it.
    """
    with contextlib.suppress(KeyboardInterrupt):  # the one raised here
        exec("raise KeyboardInterrupt")


def _returned(frame: FrameType) -> bool:
    # Only its last instruction tells a frame that returned from one that an exception left.
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
