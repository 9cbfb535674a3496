"""Keeping a display at the foot of a terminal that the program writes to as well.

The display is drawn *below* the cursor, which is put back where it was. So nothing above is ever
erased, whoever wrote it, and a killed process leaves the terminal in no special state. rich's own
`Live` would replace `sys.stdout`, which logging handlers and tqdm have already taken hold of.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from burn_telemetry._destinations.console.output import Output, tqdm_bars
from burn_telemetry._process.patches import Undo, hook_writes

_ERASE_BELOW = "\x1b[J"
_DOWN, _SAVE, _RESTORE = "\x1bD", "\x1b7", "\x1b8"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# `print` writes its text and its newline apart. A line that stays open longer is a bar or a prompt.
_MOMENT = 0.2
_LONGEST_WAIT = 0.5

_one_display = threading.Lock()


class PinnedDisplay:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._hooks: list[Undo] = []
        self._frame = ""
        self._drawn = self._stuck = False
        self._line = ""
        self._open_since: float | None = None

    def acquire(self) -> bool:
        """Starts to watch the program's writes, unless another run has the terminal."""
        if not _one_display.acquire(blocking=False):
            return False
        streams = (self._output.stream, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
        for stream in {id(s): s for s in streams if type(s) is io.TextIOWrapper}.values():
            if Output(stream).is_terminal():
                self._hooks.append(hook_writes(stream, self._pass_on))
        return True

    def release(self) -> None:
        self.show(())
        hooks, self._hooks = self._hooks, []
        for undo in hooks:
            undo()
        _one_display.release()

    def is_free(self) -> bool:
        """Whether the foot of the terminal is ours, not a progress bar's or a prompt's."""
        return not (self._line_is_held() or tqdm_bars() or self._output.is_in_use())

    def show(self, lines: Sequence[str]) -> None:
        with self._turn():
            self._frame = _frame(lines)
            if self._frame and self._open_since is None:
                self._draw()
            else:
                self._erase()

    def write_lines(self, text: str) -> None:
        if self._open_since is not None and not self._line_is_held():
            time.sleep(_MOMENT)
        with self._turn():
            self._erase()
            if not tqdm_bars() and not hasattr(sys.stdout, "rich_proxied_file"):
                self._output.write(text if self._open_since is None else "\n" + text)
                self._line, self._open_since = "", None
                return
            self._frame = ""
        # Without our lock, as their writes take their own lock first and then ours.
        self._output.write_lines(text)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        # A signal that closes the run may have stopped the program in the middle of a `print`.
        locked = self._lock.acquire(timeout=0 if self._stuck else _LONGEST_WAIT)
        self._stuck = not locked
        try:
            yield
        finally:
            if locked:
                self._lock.release()

    def _pass_on(self, write: Callable[[str], int], text: str) -> int:
        if not self._hooks or not isinstance(text, str) or not text:
            return write(text)
        if os.getpid() != self._pid:  # a forked child, where the lock may be held for ever
            self._output.write(_ERASE_BELOW)
            return write(text)
        with self._lock:
            self._erase()
            written = write(text)
            self._follow(text)
            if self._frame and text.endswith("\n") and not tqdm_bars():
                self._draw()
            return written

    def _follow(self, text: str) -> None:
        """Tracks whether the cursor's line holds text. A bar may blank it out again."""
        _, newline, tail = text.rpartition("\n")
        self._line = (("" if newline else self._line) + tail)[-2000:]
        visible = _ESCAPE.sub("", self._line).rstrip("\r").rpartition("\r")[2].strip()
        if not visible:
            self._open_since = None
        elif self._open_since is None:
            self._open_since = time.monotonic()

    def _line_is_held(self) -> bool:
        since = self._open_since
        return since is not None and time.monotonic() - since > _MOMENT

    def _draw(self) -> None:
        self._drawn = True
        self._output.write(self._frame)

    def _erase(self) -> None:
        if self._drawn:
            self._drawn = False
            self._output.write(_ERASE_BELOW)


def _frame(lines: Sequence[str]) -> str:
    if not lines:
        return ""
    # Going down and up first makes room by scrolling, which would spoil a saved position.
    room = f"{_DOWN * len(lines)}\x1b[{len(lines)}A"
    body = "".join(f"\r\n\x1b[K{line}" for line in lines)
    # Output that we did not see, as from C code, may have moved the cursor onto the last frame.
    return f"\x1b[K{room}{_SAVE}{_NO_WRAP}{body}{_ERASE_BELOW}{_WRAP}{_RESTORE}"
