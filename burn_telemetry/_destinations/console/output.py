"""Writing to a stream that the program uses too."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from typing import Any

from burn_telemetry._process.system import terminal_is_in_use


class Output:
    """Never raises: a reader that went away, as `head` does, is no failure of the run."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.encoding: str = getattr(stream, "encoding", None) or "utf-8"
        # A real file is written past Python's buffer. A fork while our thread held the buffer's
        # lock would hang the child, and text left in it for a closed pipe changes the exit code.
        buffer = getattr(stream, "buffer", None)
        self._direct = (
            type(stream) is io.TextIOWrapper
            and type(getattr(buffer, "raw", buffer)) is io.FileIO
            and "\n".encode(self.encoding) == b"\n"
        )

    def is_terminal(self) -> bool:
        with contextlib.suppress(OSError, ValueError):  # a closed stream is no terminal
            return self._direct and os.isatty(self.stream.fileno())
        return False

    def size(self) -> tuple[int, int]:
        with contextlib.suppress(OSError, ValueError):  # no terminal: the usual size will do
            columns, lines = os.get_terminal_size(self.stream.fileno())
            return columns or 80, lines or 24
        return 80, 24

    def is_in_use(self) -> bool:
        """Whether a line is being edited, as in pdb, or this is a background job."""
        with contextlib.suppress(OSError, ValueError):  # the stream is closed
            return terminal_is_in_use(self.stream.fileno())
        return False

    def encodable(self, text: str) -> str:
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)

    def write(self, text: str) -> None:
        # A closed pipe or file, a stream that is None, or a call from within another write.
        with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
            if self._direct:
                data = text.encode(self.encoding, "backslashreplace")
                while data:
                    data = data[os.write(self.stream.fileno(), data) :]
            else:
                self.stream.write(self.encodable(text))
                self.stream.flush()

    def write_lines(self, text: str) -> None:
        """Writes whole lines, out of the way of another library's progress bar."""
        bars = [bar for bar in tqdm_bars() if self._shares(getattr(bar, "fp", None))]
        if bars and self.is_terminal():
            # A bar's own drawing may raise anything, which costs these lines at most.
            with contextlib.suppress(Exception), type(bars[0]).external_write_mode(bars[0].fp):
                self.write(text)
        elif getattr(sys.stdout, "rich_proxied_file", None) is self.stream:
            Output(sys.stdout).write(text)  # rich's display, which prints it above itself
        else:
            self.write("\n" + text if bars else text)

    def _shares(self, other: Any) -> bool:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # one has no descriptor
            return os.path.sameopenfile(self.stream.fileno(), other.fileno())
        return False


def tqdm_bars() -> list[Any]:
    # tqdm is not imported, or another thread is adding a bar; the next call sees it.
    with contextlib.suppress(KeyError, AttributeError, RuntimeError):
        return [bar for bar in sys.modules["tqdm"].tqdm._instances if not bar.disable]
    return []
