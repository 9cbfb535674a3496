"""Looking at the stacks of other threads while they run."""

from __future__ import annotations

import contextlib
import gc
import itertools
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

from burn_telemetry._process import system

_lock = threading.RLock()
#: The collector's threshold from before each pause that has not ended.
_paused: list[int] = []


def frames_by_thread(
    only: int | None = None, deepest: int | None = None
) -> dict[int, list[tuple[FrameType, int]]]:
    """The frames and lines of every thread or `only` one, the innermost first."""
    with _no_collection() if sys.version_info[:2] == (3, 11) else contextlib.nullcontext():
        return {
            thread: list(itertools.islice(traceback.walk_stack(frame), deepest))
            for thread, frame in sys._current_frames().items()
            if only in (None, thread)
        }


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Python 3.11 may collect garbage while it makes the object for another thread's frame.

    If a finalizer lets that thread go on, the frame is gone by the time it is read, and the process
    crashes. This sets the threshold, as it must not undo a `gc.disable()` of the app's.
    """
    with _lock:
        _paused.append(gc.get_threshold()[0])
        try:
            gc.set_threshold(0)
            yield
        finally:
            _resume()


def _resume() -> None:
    if not gc.get_threshold()[0]:  # or the app has chosen another meanwhile
        gc.set_threshold(_paused[-1])
    _paused.pop()


def _after_fork() -> None:
    """The thread that was looking is not in the child."""
    global _lock
    _lock = threading.RLock()
    while _paused:
        _resume()


system.at_fork(after_in_child=_after_fork)
