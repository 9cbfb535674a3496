"""Errors at a prompt or in a notebook, which are shown to the user and end nothing."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any


def is_interactive() -> bool:
    return hasattr(sys, "ps1") or bool(sys.flags.interactive)


class ShownErrors:
    """Follows `sys.last_value`, where Python and IPython leave the error that they last showed."""

    def __init__(self) -> None:
        self._seen = _mark(_last_error())

    def take(self) -> BaseException | None:
        """The error that has been shown since the last call, if any."""
        error = _last_error()
        seen, self._seen = self._seen, _mark(error)
        return error if self._seen != seen else None


class CellWatch:
    """Tells `on_end` of each IPython cell that has run, with the error that broke it off."""

    def __init__(self, on_end: Callable[[BaseException | None], None]) -> None:
        self._on_end = on_end
        self._shell: Any = None
        self._shown = ShownErrors()

    @property
    def active(self) -> bool:
        return self._shell is not None

    def install(self) -> None:
        get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
        if self._shell is None and get_shell is not None:
            self._shell, self._shown = get_shell(), ShownErrors()
            if self._shell is not None:
                self._shell.events.register("post_run_cell", self._after_cell)

    def uninstall(self) -> None:
        shell, self._shell = self._shell, None
        if shell is not None:
            with contextlib.suppress(ValueError):  # the shell has been reset
                shell.events.unregister("post_run_cell", self._after_cell)

    def _after_cell(self, result: Any) -> None:
        # `%run` shows its script's error itself, and leaves none in the result.
        shown = self._shown.take()
        if getattr(result, "error_before_exec", None) is None:  # a syntax error has run nothing
            self._on_end(getattr(result, "error_in_exec", None) or shown)


def _last_error() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _mark(error: BaseException | None) -> tuple[int, int]:
    """Not the error itself, whose traceback would keep a model in the GPU's memory."""
    return id(error), id(getattr(error, "__traceback__", None))
