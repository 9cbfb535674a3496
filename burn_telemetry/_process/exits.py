"""How the program ended, for the runs that it left open."""

from __future__ import annotations

import builtins
import dis
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

_EXITS = ((sys, "exit"), (builtins, "exit"), (builtins, "quit"))


class ExitWatch:
    """An exit hook cannot learn the exit code, so this wraps the functions that take one.

    `on_thread_error` is told of each exception that ends a thread.
    """

    def __init__(self, on_thread_error: Callable[[Any, BaseException], None]) -> None:
        self._on_thread_error = on_thread_error
        self._wrapped: list[tuple[Any, str, Any, Any]] = []
        self._exit: SystemExit | None = None
        self._stack: TracebackType | None = None
        self._old_error: object = None

    def install(self) -> None:
        if self._wrapped:
            return
        self._old_error = getattr(sys, "last_value", None)
        wrappers = [(home, name, self._wrap_exit) for home, name in _EXITS if hasattr(home, name)]
        for home, name, wrap in [*wrappers, (threading, "excepthook", self._wrap_hook)]:
            real = getattr(home, name)
            setattr(home, name, wrapper := wrap(real))
            self._wrapped.append((home, name, real, wrapper))

    def uninstall(self) -> None:
        for home, name, real, wrapper in self._wrapped:
            if getattr(home, name, None) is wrapper:
                setattr(home, name, real)
        self._wrapped = []
        self._exit = self._stack = self._old_error = None

    def error(self) -> BaseException | None:
        """At exit, what ended the program; None if it came to its end."""
        last: BaseException | None = getattr(sys, "last_value", None)
        interactive = hasattr(sys, "ps1") or sys.flags.interactive
        if last is not None and last is not self._old_error and not interactive:
            return last
        if self._exit is None:
            return None
        for frame, _ in traceback.walk_tb(self._stack):
            if dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN"):
                return None  # this caller caught it, and went on
        return self._exit.with_traceback(self._stack)

    def _wrap_exit(self, real: Any) -> Any:
        def exit(*args: Any, **kwargs: Any) -> Any:
            try:
                return real(*args, **kwargs)
            except SystemExit as error:
                if self._wrapped and threading.current_thread() is threading.main_thread():
                    self._exit, self._stack = error, _stack(sys._getframe(1))
                raise

        # IPython's `exit` is an object that the shell knows by its class.
        return exit if real is sys.exit or type(real).__name__ == "Quitter" else real

    def _wrap_hook(self, real: Any) -> Any:
        def excepthook(args: Any) -> None:
            try:
                real(args)
            finally:
                self._on_thread_error(args.thread, args.exc_value)

        return excepthook


def _stack(innermost: FrameType) -> TracebackType | None:
    trace = None
    for frame, line in traceback.walk_stack(innermost):
        trace = TracebackType(trace, frame, frame.f_lasti, line)
    return trace
