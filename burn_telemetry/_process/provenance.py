"""Provenance: the code, machine and software that a run used.

What cannot change under a running program is looked up once, so a sweep's jobs pay nothing for it.
"""

from __future__ import annotations

import contextlib
import functools
import getpass
import os
import platform
import re
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from burn_telemetry._process.git import git_state
from burn_telemetry._process.gpus import gpu_names

_VARIABLES = (
    *("NVIDIA_PYTORCH_VERSION", "PYTORCH_VERSION", "CUBLAS_VERSION", "NCCL_VERSION"),
    *("CUDA_DRIVER_VERSION", "CUDNN_VERSION", "CUDA_VERSION", "NVIDIA_PIPELINE_ID"),
    *("NVIDIA_BUILD_ID", "NVIDIA_TF32_OVERRIDE", "CUDA_VISIBLE_DEVICES"),
)
_SLURM = ("JOB_ID", "ARRAY_JOB_ID", "ARRAY_TASK_ID", "STEP_ID", "RESTART_COUNT", "JOB_NODELIST")
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_DISTRIBUTION = re.compile(r"([^-]+)-([^-]+)(?:\.dist-info|(?:-py[\d.]+)?\.egg-info)")


class HidesSecrets(Protocol):
    def text(self, text: str, /) -> str: ...
    def command(self, words: Sequence[str], /) -> Sequence[str]: ...


def describe(redactor: HidesSecrets) -> dict[str, Any]:
    env = os.environ
    return {
        "host": platform.node(),
        "user": _user(),
        "job_id": next((env[name] for name in _JOB_IDS if name in env), None),
        "command": redactor.command(_command()),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "git": dict(git_state(app_folder())),
        "packages": dict(_packages()),
        "slurm": {name.lower(): env[key] for name in _SLURM if (key := f"SLURM_{name}") in env},
        "cpus": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "devices": gpu_names(),
        "variables": {name: redactor.text(env[name]) for name in _VARIABLES if name in env},
    }


def in_worker() -> bool:
    """Whether multiprocessing or joblib started this process."""
    processes = sys.modules.get("multiprocessing")
    return processes is not None and processes.current_process().name != "MainProcess"


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # a container's user may have no name
        return None


def _command() -> list[str]:
    # A worker's own command line only starts it; its `argv` is the one the user typed.
    return [sys.executable, *sys.argv] if in_worker() else sys.orig_argv


def app_folder() -> str:
    """Where the program's own code is: under a launcher, `__main__` is the launcher's."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    for file in (*reversed(files), main):
        if file and (folder := _own_folder(file)):
            return folder
    with contextlib.suppress(OSError):  # the working folder has been deleted
        return os.getcwd()
    return os.sep


@functools.lru_cache(256)
def _own_folder(file: str) -> str | None:
    if not os.path.isfile(file):
        return None
    path = Path(file).resolve()
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return None if installed or any(map(path.is_relative_to, _not_the_app())) else str(path.parent)


@functools.cache
def _not_the_app() -> list[Path]:
    ours = Path(__file__).parents[1]
    folders = (ours, os.path.dirname(os.__file__), sysconfig.get_path("scripts"))
    return [Path(folder).resolve() for folder in folders]


@functools.cache
def _packages() -> dict[str, str]:
    """From the names of folders: `importlib.metadata` would read a file for each package."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError, TypeError, ValueError):  # an entry that is no folder
            for match in filter(None, map(_DISTRIBUTION.fullmatch, os.listdir(folder))):
                found.setdefault(re.sub("[_.]+", "-", match[1].lower()), match[2])
    return dict(sorted(found.items()))
