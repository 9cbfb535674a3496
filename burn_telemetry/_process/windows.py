"""The calls into Windows that Python does not offer. Only `_process` imports this, only there."""
# ruff: noqa: E402 (the assertion tells mypy to skip the rest on other systems)

from __future__ import annotations

import sys

assert sys.platform == "win32"

import contextlib
import ctypes
import msvcrt
import os
from collections.abc import Iterator
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from pathlib import Path
from typing import Any

_READ, _WRITE = 0x80000000, 0x40000000
#: Others may read, write, rename and delete the file meanwhile, as on other systems.
_SHARE_ALL = 7
_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
_INVALID_HANDLE = HANDLE(-1).value
_THREAD_QUERY = 0x800
_PROCESS_SET_QUOTA_AND_TERMINATE = 0x101
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000

# A library object of our own, since the prototypes of `ctypes.windll` are shared with everyone.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    """The function of that name, raising `OSError` where it reports a failure."""

    def check(value: Any, *_: object) -> Any:
        if not value or value == _INVALID_HANDLE:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function = _kernel[name]
    function.restype, function.argtypes, function.errcheck = result, arguments, check
    return function


_create_file = _function("CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_reopen_file = _function("ReOpenFile", HANDLE, HANDLE, DWORD, DWORD, DWORD)
_close_handle = _function("CloseHandle", BOOL, HANDLE)
_open_thread = _function("OpenThread", HANDLE, DWORD, BOOL, DWORD)
_thread_times = _function("GetThreadTimes", BOOL, HANDLE, LPVOID, LPVOID, LPVOID, LPVOID)
_open_process = _function("OpenProcess", HANDLE, DWORD, BOOL, DWORD)
_create_job = _function("CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
_set_job = _function("SetInformationJobObject", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
_assign_to_job = _function("AssignProcessToJobObject", BOOL, HANDLE, HANDLE)


def open_shared(path: Path, flags: int) -> int:
    """As `os.open`, whose files nobody can rename or delete while they are open."""
    access = {os.O_WRONLY: _WRITE, os.O_RDWR: _READ | _WRITE}.get(flags & 3, _READ)
    mode = _OPEN_EXISTING
    if flags & os.O_CREAT:
        mode = _CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS
    try:
        handle = _create_file(os.fspath(path), access, _SHARE_ALL, None, mode, 0, None)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    return descriptor_for(handle, flags & os.O_APPEND)


def descriptor_for(handle: int, flags: int = 0) -> int:
    """A descriptor for bytes, which takes the handle over."""
    try:
        return msvcrt.open_osfhandle(handle, flags | os.O_NOINHERIT)
    except OSError:
        _close_handle(handle)
        raise


@contextlib.contextmanager
def reopened(descriptor: int, offset: int, *, writing: bool) -> Iterator[int]:
    """The same file with a position of its own, as even a read at an offset moves the position."""
    handle = msvcrt.get_osfhandle(descriptor)
    twin = descriptor_for(_reopen_file(handle, _WRITE if writing else _READ, _SHARE_ALL, 0))
    try:
        os.lseek(twin, offset, os.SEEK_SET)
        yield twin
    finally:
        os.close(twin)


def thread_time(thread: int) -> float:
    """The processor time, in seconds, of the thread with that native id."""
    times = [ctypes.c_uint64() for _ in ("created", "ended", "kernel", "user")]
    handle = _open_thread(_THREAD_QUERY, False, thread)
    try:
        _thread_times(handle, *map(ctypes.byref, times))
    finally:
        _close_handle(handle)
    return (times[2].value + times[3].value) / 1e7


def has_long_paths() -> bool:
    """Whether a path may be longer than 259 characters, which an administrator has to allow."""
    ask = getattr(ctypes.WinDLL("ntdll"), "RtlAreLongPathsEnabled", None)
    return ask is not None and bool(ask() & 0xFF)  # it answers in one byte


class _JobLimits(ctypes.Structure):
    """`JOBOBJECT_EXTENDED_LIMIT_INFORMATION`, of which only the flags are set."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class Job:
    """A process and all that it starts from now on. They end at `kill`, or when we die."""

    def __init__(self, pid: int) -> None:
        self._handles = [job := _create_job(None, None)]
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as after:
            on_failure.callback(self.kill)
            limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
            _set_job(job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
            process = _open_process(_PROCESS_SET_QUOTA_AND_TERMINATE, False, pid)
            after.callback(_close_handle, process)
            _assign_to_job(job, process)
            on_failure.pop_all()

    def kill(self) -> None:
        """Safe from several threads at once."""
        with contextlib.suppress(IndexError):  # it has been killed already
            _close_handle(self._handles.pop())
