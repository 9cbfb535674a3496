"""Counting a process's file operations below one folder, and failing one of them."""

import builtins
import errno
import functools
import io
import multiprocessing
import os
import pathlib
import re
import shutil
import sys
import threading
from collections import Counter
from typing import NamedTuple

SHORT = "short write"
_ANY = ("EIO", "ESTALE")
_GROWING = ("ENOSPC", "EDQUOT", *_ANY)
#: The ways in which each kind of operation can fail.
ERRORS = {
    "write": (*_GROWING, SHORT),
    "create": (*_GROWING, "EMFILE"),
    **dict.fromkeys(("open", "listdir", "scandir"), (*_ANY, "EMFILE")),
    **dict.fromkeys(("mkdir", "link", "symlink", "rename", "replace", "fsync"), _GROWING),
    "close written": _GROWING,
    **dict.fromkeys(("read", "stat", "lstat", "readlink", "truncate", "unlink", "rmdir"), _ANY),
}
_BY_PATH = (
    "listdir",
    "scandir",
    "mkdir",
    "stat",
    "lstat",
    "readlink",
    "truncate",
    "unlink",
    "rmdir",
)
_BY_TARGET = ("link", "symlink", "rename", "replace")
_BY_DESCRIPTOR = {"read": "read", "pread": "read", "fsync": "fsync", "ftruncate": "truncate"}
_VARYING = re.compile(r"[0-9a-f]{8,}|\d{3,}|(?<=tmp)\w{8}")


class Operation(NamedTuple):
    """The `number`th time that a thread of a process does this to a file from the same code."""

    process: str
    thread: str
    kind: str
    file: str
    code: str
    number: int


class Fault(NamedTuple):
    operation: Operation
    error: str
    #: Whether every later operation that can fail in this way does, in all processes.
    lasting: bool

    def __str__(self):
        process, thread, kind, file, code, number = self.operation
        when = "from then on" if self.lasting else "once"
        return f"{self.error} {when}: {kind} {file} #{number} in {process}/{thread} at {code}"


class Injector:
    """Made before the forks, so that all processes of a scenario know when the fault has begun.

    Without a fault, it lists the operations.
    """

    def __init__(self, root, fault, begun=None):
        self.root = os.path.join(root, "")
        self._fault = fault
        self._begun = begun or multiprocessing.RawArray("b", 1)
        self._files = {}
        self._installed = False

    def __reduce__(self):
        return Injector, (self.root, self._fault, self._begun)

    def watches(self, process):
        """Whether that process's operations are counted, or the fault begins in one of them."""
        return not self._fault or self._fault.operation.process == process

    @property
    def reached(self):
        return bool(self._begun[0])

    @property
    def is_lasting(self):
        return self.reached and self._fault.lasting

    def install(self, process):
        self._process, self._counts, self.operations = process, Counter(), []
        if self._installed:
            return
        self._installed = True
        shutil._USE_CP_SENDFILE = shutil._USE_CP_COPY_FILE_RANGE = shutil._HAS_FCOPYFILE = False
        self._os = {name: getattr(os, name) for name in ("open", "write", "close")}
        self._io_open = io.open
        hooks = {"open": self._open, "write": self._write, "close": self._close}
        hooks |= {name: self._hook(name, name, 0) for name in _BY_PATH}
        hooks |= {name: self._hook(name, name, 1) for name in _BY_TARGET}
        hooks |= {name: self._hook(name, kind, 0) for name, kind in _BY_DESCRIPTOR.items()}
        vars(os).update(hooks)
        io.open = builtins.open = self._open_file
        # Python 3.10's pathlib has taken hold of the functions.
        for name, hook in {**hooks, "open": self._open_file}.items():
            if hasattr(accessor := getattr(pathlib, "_NormalAccessor", None), name):
                setattr(accessor, name, staticmethod(hook))

    def attempt(self, kind, where):
        """Raises if this operation is to fail. Returns whether it is to be short."""
        file, fault = self._name(where), self._fault
        if file is None:
            return False
        if not self.is_lasting:
            key = (self._process, threading.current_thread().name, kind, file)
            if fault and key != fault.operation[:4]:
                return False
            self._counts[key := (*key, _code())] += 1
            self.operations.append(operation := Operation(*key, self._counts[key]))
            if not fault or operation != fault.operation:
                return False
            self._begun[0] = 1
        elif fault.error not in ERRORS[kind]:
            return False
        if fault.error == SHORT:
            return True
        number = getattr(errno, fault.error)
        raise OSError(number, os.strerror(number), file)

    def _name(self, where):
        if isinstance(where, int):
            return self._files.get(where, (None,))[0]
        path = os.fsdecode(where)
        return _steady(path[len(self.root) :]) if path.startswith(self.root) else None

    def _hook(self, name, kind, argument):
        original = getattr(os, name)

        def hook(*args, **options):
            if len(args) > argument:
                if kind == "mkdir" and os.access(args[0], os.F_OK):
                    return original(*args, **options)  # a full disk does not change that answer
                self.attempt(kind, args[argument])
            return original(*args, **options)

        return hook

    def _open(self, path, flags, mode=0o666, **options):
        creates = flags & os.O_CREAT and not os.access(path, os.F_OK)
        self.attempt("create" if creates else "open", path)
        descriptor = self._os["open"](path, flags, mode, **options)
        self._files[descriptor] = (self._name(path), flags & (os.O_WRONLY | os.O_RDWR))
        return descriptor

    def _write(self, descriptor, data):
        data = memoryview(data).cast("B")
        short = self.attempt("write", descriptor)
        return self._os["write"](descriptor, data[: (len(data) + 1) // 2] if short else data)

    def _close(self, descriptor, close=None):
        """As on NFS, the descriptor is gone even if closing it fails."""
        try:
            if self._files.get(descriptor, (None, False))[1]:
                self.attempt("close written", descriptor)
        finally:
            self._files.pop(descriptor, None)
            close() if close else self._os["close"](descriptor)

    def _open_file(self, file, mode="r", buffering=-1, encoding=None, *args, **options):
        if self._name(file) is None or options.get("opener"):
            return self._io_open(file, mode, buffering, encoding, *args, **options)
        closefd = options.pop("closefd", True)
        opener = None if isinstance(file, int) else os.open
        raw = _File(file, mode.replace("t", ""), closefd, opener)
        raw.injector = self
        if buffering == 0:
            return raw
        kind = io.BufferedReader if "r" in mode else io.BufferedWriter
        buffered = (io.BufferedRandom if "+" in mode else kind)(raw)
        return buffered if "b" in mode else io.TextIOWrapper(buffered, encoding, *args, **options)


class _File(io.FileIO):
    injector = None

    def read(self, size=-1):
        self.injector.attempt("read", self.fileno())
        return super().read(size)

    def readall(self):
        return self.read()

    def readinto(self, buffer):
        self.injector.attempt("read", self.fileno())
        return super().readinto(buffer)

    def write(self, data):
        return os.write(self.fileno(), data)

    def truncate(self, size=None):
        self.injector.attempt("truncate", self.fileno())
        return super().truncate(size)

    def close(self):
        if self.injector is not None and not self.closed:
            self.injector._close(self.fileno(), super().close)


@functools.cache
def _steady(name):
    return _VARYING.sub("*", name)


def _code():
    """The three innermost functions of ours on the stack."""
    frame, names = sys._getframe(), []
    while frame is not None and len(names) < 3:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("burn_telemetry.") and frame.f_code.co_name[0] != "<":
            names.append(f"{module.rpartition('.')[2]}.{frame.f_code.co_name}")
        frame = frame.f_back
    return " < ".join(names)
