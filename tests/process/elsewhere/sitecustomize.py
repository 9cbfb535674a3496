"""Makes Python look more as it does on macOS: children are spawned, and the package has no /proc.

The tests' own tools, such as psutil, still have it.
"""

import multiprocessing
import os
import sys

multiprocessing.set_start_method("spawn")


def _hide(path):
    if isinstance(path, str | os.PathLike) and str(path).startswith(("/proc", "/sys/fs/cgroup")):
        frame = sys._getframe(2)
        while frame.f_globals["__name__"].startswith(("pathlib", "posixpath", "genericpath")):
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("burn_telemetry."):
            raise FileNotFoundError(2, "No such file or directory", str(path))


def _readlink(path, *args, _real=os.readlink, **options):
    _hide(path)
    return _real(path, *args, **options)


sys.addaudithook(lambda event, args: event == "open" and _hide(args[0]))
os.readlink = _readlink
