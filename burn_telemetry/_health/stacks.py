"""Where the training's thread is, and what that says. Stacks are in faulthandler's format."""

from __future__ import annotations

import functools
import linecache
import os
import re
import threading

from burn_telemetry._process.other_threads import frames_by_thread

#: File, line and function of each frame, the innermost first.
Stack = tuple[tuple[str, int, str], ...]

_DEEPEST, _INNER_FRAMES = 60, 6
_LONGEST_TEXT = 24_000
#: Names of calls and phases in which a rank waits for the others, or for its device.
WAITING = re.compile(
    r"barrier|all_?reduce|all_?gather|reduce_scatter|all_to_all|broadcast(?!_[ast])|backward"
    r"|(?<![a-z])(?:sync|synchronize|comm|collective)(?![a-z])|\.(?:item|cpu)\(\)"
    r"|wait_?for_?(?:everyone|other|rank|peer|all)|dist\w*\.(?:recv|send|gather|reduce|init_)",
    re.IGNORECASE,
)
_LOADING = re.compile(r"_next_data|__getitems?__|\w*loader|(?:next|get|load|fetch)_batch")
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_LIBRARY = re.compile(
    r"[/\\](?:(?:site|dist)-packages|lib[/\\]python[\d.]+|burn_telemetry)[/\\]|^<"
)


def stack_of(thread: int) -> Stack:
    return _stacks(thread).get(thread, ())


@functools.lru_cache(256)
def is_waiting(stack: Stack) -> bool:
    return any(
        WAITING.search(f"{function} {linecache.getline(file, line).partition('#')[0]}")
        for file, line, function in stack[:_INNER_FRAMES]
    )


@functools.lru_cache(256)
def is_loading(stack: Stack) -> bool:
    return any(_LOADING.fullmatch(function) for _, _, function in stack)


def describe(thread: int, stack: Stack) -> str:
    frames = "".join(f'  File "{file}", line {line} in {name}\n' for file, line, name in stack)
    return f"Thread 0x{thread:016x} (most recent call first):\n{frames}"


def describe_all(first: int) -> str:
    """The stacks of the program's threads."""
    ours = {thread.ident for thread in threading.enumerate() if thread.name.startswith("bt-")}
    found = _stacks(None)
    threads = sorted(found.keys() - ours, key=lambda thread: thread != first)
    return "\n".join(describe(thread, found[thread]) for thread in threads)[:_LONGEST_TEXT]


def shorten(dump: str) -> str:
    """faulthandler writes the oldest thread last."""
    return dump[-_LONGEST_TEXT:]


def place(stacks: str, thread: int, *, crashed: bool) -> str | None:
    """Such as "train.py:42 in step": the innermost frame in the user's own code."""
    wanted = "Current thread" if crashed else f"0x{thread:016x}"
    blocks = [block for block in stacks.split("\n\n") if _FRAME.search(block)]
    if not blocks:
        return None
    frames = _FRAME.findall(next((block for block in blocks if wanted in block), blocks[-1]))
    file, line, function = next((f for f in frames if not _LIBRARY.search(f[0])), frames[0])
    inner = "" if function == frames[0][2] else f", inside {frames[0][2]}"
    return f"{os.path.basename(file)}:{line} in {function}{inner}"


def _stacks(only: int | None) -> dict[int, Stack]:
    return {
        thread: tuple((f.f_code.co_filename, line or 0, f.f_code.co_name) for f, line in frames)
        for thread, frames in frames_by_thread(only, _DEEPEST).items()
    }
