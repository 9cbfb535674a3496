"""How the program ended, for the runs that it left open."""

from __future__ import annotations

import contextlib
import dis
import threading
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from burn_telemetry._process import patches
from burn_telemetry._process.other_threads import frames_by_thread
from burn_telemetry._process.prompts import ShownErrors, is_interactive


class UnseenExit(SystemExit):
    """Stands for an exit whose code Python does not tell, as of a bare `raise SystemExit`."""


class ExitWatch:
    """`on_thread_error` is told of each exception that ends a thread."""

    def __init__(self, on_thread_error: Callable[[Any, BaseException], None]) -> None:
        self._on_thread_error = on_thread_error
        self._undo: list[patches.Undo] = []
        self._exit: SystemExit | None = None
        self._stack: TracebackType | None = None
        self._shown = ShownErrors()
        self._uncaught: BaseException | None = None
        self._program: FrameType | None = None

    def install(self) -> None:
        if not self._undo:
            self._shown, self._program = ShownErrors(), _outermost_frame()
            self._undo = patches.hook_exits(self._note_exit)
            self._undo.append(patches.hook_thread_errors(self._on_thread_error))

    def uninstall(self) -> None:
        if not threading.main_thread().is_alive() and type(self.error()) is KeyboardInterrupt:
            _exit_by_ctrl_c()
        while self._undo:
            self._undo.pop()()
        self._exit = self._stack = self._uncaught = self._program = None

    def error(self) -> BaseException | None:
        """At exit, what ended the program; None if it came to its end."""
        if is_interactive():
            return self._exit_in_effect()
        self._uncaught = self._shown.take() or self._uncaught
        error = self._uncaught or self._exit_in_effect()
        if error is not None:
            return error
        # Python leaves word of every exception but this one.
        return UnseenExit() if self._program and not _returned(self._program) else None

    def _exit_in_effect(self) -> SystemExit | None:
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


def _outermost_frame() -> FrameType | None:
    """The main thread's, whose locals are a module's globals, so holding it keeps nothing alive."""
    main = threading.main_thread()
    frames = frames_by_thread(main.ident).get(main.ident or 0)
    return frames[-1][0] if frames and main.is_alive() else None


def _returned(frame: FrameType) -> bool:
    # Only its last instruction tells a frame that returned from one that an exception left.
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
