"""What each attempt was started with, kept so that a later start can compare itself with it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import linecache
import os
import platform
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import FunctionType
from typing import Any

from burn_telemetry._journal.files import load_json, write_json
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.retrying import retried
from burn_telemetry._model.flatten import flatten
from burn_telemetry._read.state import RunState, start_of

#: Variables whose values a script may put into its config, and which differ at every start.
_LOCAL_VARIABLES = (
    *("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SLURMD_NODENAME", "HOSTNAME", "MASTER_ADDR"),
    *("SLURM_TMPDIR", "TMPDIR", "LOCAL_SCRATCH"),
)
_NOT_THE_APP = (os.path.dirname(os.__file__) + os.sep, f"{Path(__file__).parents[1]}{os.sep}")


@dataclass
class Setup:
    """Keys are dotted, and nothing in it is secret."""

    #: A digest of what must be equal besides the settings: the program, the name, the swept values.
    kind: str = ""
    #: The config that the run stores. None while only the job's config as written is known.
    config: Mapping[str, Any] | None = None
    #: Under Hydra, the job's whole config with its interpolations.
    written: Mapping[str, Any] = field(default_factory=dict)
    #: The keys whose values follow from what is written, each with the variables that it reads.
    interpolated: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    #: The keys by which restarts have named a checkpoint, each with the value that it had at first.
    checkpoints: Mapping[str, Any] = field(default_factory=dict)
    #: The settings that restarts were allowed to change, each with the value that it had at first.
    changed: Mapping[str, Any] = field(default_factory=dict)
    #: For each setting that a `redact` rule hides, `<which key>:<digest under that key>`.
    hidden: Mapping[str, str] = field(default_factory=dict)
    #: Digests of the app's sources by name.
    sources: Mapping[str, str] = field(default_factory=dict)
    #: The scheduler's job and its restart, as in `Launch`.
    job: str = ""
    restart: str = ""
    time: float = 0.0
    pid: int = 0
    #: The host, the job's number and the scratch folder.
    local: Sequence[str] = ()

    def here(self, job: str | None, restart: str) -> Setup:
        """With what is particular to this start filled in."""
        host = platform.node()
        names = [host, host.partition(".")[0], *map(os.environ.get, _LOCAL_VARIABLES)]
        local = sorted({name for name in names if name and len(name) > 2}, key=len, reverse=True)
        return replace(
            self, job=job or "", restart=restart, time=time.time(), pid=os.getpid(), local=local
        )


def settings_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config by dotted keys, without the part that says how it is logged."""
    return flatten({k: v for k, v in config.items() if k not in ("logger", "telemetry")}, ".")


def store(folder: RunFolder, attempt: int, setup: Setup) -> None:
    """Without the config, which is in the attempt's start record."""
    stored = {key: value for key, value in vars(setup).items() if key != "config"}
    with contextlib.suppress(OSError):  # a later start then compares only that config
        retried(write_json, folder.setup(attempt), stored)


def read(state: RunState, attempt: int | None = None, rank: int = 0) -> Setup:
    """That of the run's last attempt, or of the given one. Where none is stored, what is known."""
    own = [s for s in state.segments if s.rank == rank and attempt in (None, s.attempt)]
    start = start_of(own[-1]) if own and (rank or attempt is not None) else state.start
    config = start.get("config")
    setup = Setup(
        config=settings_in(config) if isinstance(config, dict) else None,
        time=state.info.started,
        local=[state.info.host] if state.info.host else [],
    )
    if attempt is None:
        attempt = max((s.attempt for s in state.segments if not s.rank), default=0)
    stored = load_json(state.folder.setup(attempt)) or {}
    for each in fields(Setup):
        default, value = getattr(setup, each.name), stored.get(each.name)
        if isinstance(value, list if isinstance(default, tuple) else type(default)):
            setattr(setup, each.name, value if each.name != "config" else default)
    return setup


def sources() -> dict[str, str]:
    """Digests of the app's own code that this process has loaded, in a repository or not."""
    main = sys.modules.get("__main__")
    if main is None or "__file__" in vars(main):
        return _modules_at_first()
    return _modules() | _typed_code(vars(main))  # a notebook, which may reload its modules


def _modules() -> dict[str, str]:
    found = {}
    for name, module in sys.modules.copy().items():
        # Not `getattr`, which makes a lazy module load itself.
        file = vars(module).get("__file__") if type(module) is type(sys) else None
        if isinstance(file, str) and not (file.startswith(_NOT_THE_APP) or "-packages" in file):
            with contextlib.suppress(OSError):  # it has been removed since
                found[name] = _digest(Path(file).read_bytes()) if file.endswith(".py") else ""
    return found


#: A process's later jobs run the code that it has loaded, whatever has become of the files.
_modules_at_first = functools.cache(_modules)


def _typed_code(namespace: dict[str, Any]) -> dict[str, str]:
    """The cell that is running, and those that made the functions and classes in `namespace`."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    running = [frame.f_code for frame in frames if frame.f_globals is namespace]
    code = {"<cell>": running[-1]} if running else {}
    for name, value in namespace.copy().items():
        members = vars(value).values() if issubclass(type(value), type) else [value]
        for member in members:
            if type(member) is FunctionType and member.__globals__ is namespace:
                code[f"<{name}>"] = member.__code__
    return {
        name: _digest("".join(linecache.getlines(each.co_filename)).encode(errors="replace"))
        for name, each in code.items()
    }


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
