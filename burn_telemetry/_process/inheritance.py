"""Handing facts to the children of this process: as they start, and when the facts change later.

The environment does not serve: a fork server keeps the one that it was started with.
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys
import tempfile
from collections.abc import Callable
from typing import IO, Any
from zlib import crc32

from burn_telemetry._process import patches, system

_KEY = "burn_telemetry"
#: The length and the checksum of the latest news.
_HEAD = struct.Struct("<II")


def hand_down(make: Callable[[], dict[str, Any] | None]) -> None:
    """Has `make` called as each spawned child starts. The child finds the result in `inherited`."""
    patches.add_to_process_config(_KEY, _MadeWhenPickled(make))


def inherited() -> dict[str, Any] | None:
    multiprocessing = sys.modules.get("multiprocessing")
    facts = multiprocessing and getattr(multiprocessing.current_process(), "_config", {}).get(_KEY)
    return facts if isinstance(facts, dict) and facts else None


class _MadeWhenPickled:
    def __init__(self, make: Callable[[], dict[str, Any] | None]) -> None:
        self._make = make

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._make() or {},)


class Bulletin:
    """The latest news from a process to its children, in a file without a name that they inherit.

    So no other process can write to it, and nothing is left behind after a kill.
    """

    def __init__(self) -> None:
        self._own: IO[bytes] | None = None
        self._parents: IO[bytes] | None = None
        self._last_head = b""

    @property
    def has_readers(self) -> bool:
        return self._own is not None

    def prepare(self) -> None:
        """Call it before a child starts."""
        if self._own is None:
            with contextlib.suppress(OSError):  # no room for it: the children get no news
                self._own = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as we do)

    def post(self, news: bytes) -> None:
        if self._own is not None:
            with contextlib.suppress(OSError):  # as above
                system.write_at(self._own.fileno(), _HEAD.pack(len(news), crc32(news)) + news, 0)

    def for_spawned_child(self) -> Any:
        """What the child passes to `adopt`. Call it while the child is being pickled."""
        from multiprocessing import context, reduction

        starting: Any = context.get_spawning_popen()
        if starting is None:
            return None
        self.prepare()
        if self._own is None:
            return None
        if sys.platform == "win32":
            import msvcrt

            handle = msvcrt.get_osfhandle(self._own.fileno())
            return os.getpid(), starting.duplicate_for_child(handle)
        return os.getpid(), reduction.DupFd(self._own.fileno())

    def adopt(self, handed: Any) -> None:
        from multiprocessing import parent_process

        parent = parent_process()
        # A grandchild may get the same facts, but not the descriptor.
        if handed and parent is not None and parent.pid == handed[0] and self._parents is None:
            if sys.platform == "win32":
                from burn_telemetry._process.windows import descriptor_for

                descriptor = descriptor_for(handed[1])
            else:
                descriptor = handed[1].detach()
            self._parents = os.fdopen(descriptor, "rb", buffering=0)

    def after_fork_in_child(self) -> None:
        self._own, self._parents = None, self._own or self._parents

    def take(self) -> bytes | None:
        """The parent's news, if it has changed since the last call."""
        if self._parents is None:
            return None
        with contextlib.suppress(OSError, struct.error):  # nothing has been posted
            head = system.read_at(self._parents.fileno(), _HEAD.size, 0)
            if head != self._last_head:
                size, checksum = _HEAD.unpack(head)
                news = system.read_at(self._parents.fileno(), size, _HEAD.size)
                if crc32(news) == checksum:  # or else it is being written
                    self._last_head = head
                    return news
        return None
