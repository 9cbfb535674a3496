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
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

_VARIABLES = (
    *("NVIDIA_PYTORCH_VERSION", "PYTORCH_VERSION", "CUBLAS_VERSION", "NCCL_VERSION"),
    *("CUDA_DRIVER_VERSION", "CUDNN_VERSION", "CUDA_VERSION", "NVIDIA_PIPELINE_ID"),
    *("NVIDIA_BUILD_ID", "NVIDIA_TF32_OVERRIDE", "CUDA_VISIBLE_DEVICES"),
)
_SLURM = ("JOB_ID", "ARRAY_JOB_ID", "ARRAY_TASK_ID", "STEP_ID", "RESTART_COUNT", "JOB_NODELIST")
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_DISTRIBUTION = re.compile(r"([^-]+)-([^-]+)(?:\.dist-info|(?:-py[\d.]+)?\.egg-info)")
# Set inside git's hooks, where they would point every folder at the hook's repository.
_GIT_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_GIT_TIMEOUT = 3.0
_DRIVER, _NODES = Path("/proc/driver/nvidia/gpus"), Path("/dev")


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
        "devices": _gpu_names(),
        "variables": {name: redactor.text(env[name]) for name in _VARIABLES if name in env},
    }


def device(local_rank: int) -> str:
    """The device that this rank would usually take. Asking CUDA would start it, and break forks."""
    count = len(_gpu_names())
    return f"cuda:{local_rank % count}" if count else "cpu"


def visible_gpus(uuids: Sequence[str]) -> list[int]:
    """Which of the machine's GPUs, in bus order, `CUDA_VISIBLE_DEVICES` leaves to this process."""
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is None:
        return list(range(len(uuids)))
    found: list[int] = []
    for entry in map(str.strip, wanted.split(",")):
        matches = [
            index
            for index, uuid in enumerate(uuids)
            if entry == str(index)
            or (entry.startswith("GPU-") and uuid.startswith(entry))
            or entry.startswith("MIG-")  # a slice, whose name does not say of which GPU
        ]
        if not matches:
            break  # as CUDA does at an entry that names no GPU, such as -1
        found.append(matches[0])
    return list(dict.fromkeys(found))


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


@functools.lru_cache(32)
def git_state(folder: str) -> dict[str, Any]:
    """Files that git does not track leave it clean, since a run's own output is among those."""
    try:
        lines = _ask_git(
            folder, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-uno"
        )
    except subprocess.TimeoutExpired:  # a large work tree on a shared file system
        with contextlib.suppress(subprocess.TimeoutExpired, ValueError):  # slow again, or no commit
            commit, branch = _ask_git(folder, "rev-parse", "HEAD", "--abbrev-ref", "HEAD")
            return {"commit": commit, "branch": None if branch == "HEAD" else branch, "dirty": None}
        return {}
    head = dict(line[2:].partition(" ")[::2] for line in lines if line.startswith("# "))
    if "branch.oid" not in head:
        return {}
    return {
        "commit": None if head["branch.oid"] == "(initial)" else head["branch.oid"],
        "branch": None if head["branch.head"] == "(detached)" else head["branch.head"],
        "dirty": any(not line.startswith("#") for line in lines),
    }


def _ask_git(folder: str, *arguments: str) -> list[str]:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _GIT_REDIRECTS},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return []
    return done.stdout.decode(errors="replace").splitlines()


@functools.cache
def _packages() -> dict[str, str]:
    """From the names of folders: `importlib.metadata` would read a file for each package."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError, TypeError, ValueError):  # an entry that is no folder
            for match in filter(None, map(_DISTRIBUTION.fullmatch, os.listdir(folder))):
                found.setdefault(re.sub("[_.]+", "-", match[1].lower()), match[2])
    return dict(sorted(found.items()))


def _gpu_names() -> list[str]:
    cuda = sys.modules.get("torch.cuda")
    with contextlib.suppress(Exception):  # CUDA is broken, as in a fork: the driver still tells
        if cuda is not None and cuda.is_initialized():
            return [cuda.get_device_name(index) for index in range(cuda.device_count())]
    gpus = _driver_gpus()
    chosen = visible_gpus([gpu.get("GPU UUID", "") for gpu in gpus])
    return [gpus[index].get("Model", "NVIDIA GPU") for index in chosen]


@functools.cache
def _driver_gpus() -> list[dict[str, str]]:
    gpus = []
    with contextlib.suppress(OSError):  # the driver's files are hidden from us
        for file in sorted(_DRIVER.glob("*/information")):
            fields = (line.partition(":") for line in file.read_text(errors="replace").splitlines())
            gpu = {name.strip(): value.strip() for name, _, value in fields}
            # The driver lists all of the host's, also in a container that was given only some.
            if (_NODES / f"nvidia{gpu.get('Device Minor', 'ctl')}").exists():
                gpus.append(gpu)
    return gpus
