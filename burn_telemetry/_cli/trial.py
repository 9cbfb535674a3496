"""Trying one destination without leaving a trace, in a process that can be ended if it hangs."""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.output_files import unwritable
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.options import option_values
from burn_telemetry._model.records import Level, Scalars
from burn_telemetry._model.requirements import require_modules

RUN_NAME = "burn-telemetry-check"

# The options that keep each of ours on this machine. None: it cannot be, so it is not opened.
_KEPT_LOCAL: dict[str, dict[str, Any] | None] = {
    "Console": {},
    "Memory": {},
    "Jsonl": {},
    "TensorBoard": {},
    "OTel": {"protocol": "console"},
    "Rerun": {"connect": None, "spawn": False},
    "Wandb": {"mode": "offline"},
    "MLflow": None,
}
_LARGEST_COPY = 1 << 20


class Trial:
    """Starts at once, so that all destinations are tried at the same time."""

    def __init__(self, destination: Destination, run: RunInfo) -> None:
        # A fork, as a user's own class need not be one that can be pickled.
        context = multiprocessing.get_context("fork")
        self._news, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_main, args=(destination, run, sender))
        self._started = time.monotonic()
        self._process.start()
        sender.close()

    def problems(self, timeout: float) -> list[str]:
        found: list[str] = []
        doing = "starting"
        try:
            while self._news.poll(max(0.0, self._started + timeout - time.monotonic())):
                kind, text = self._news.recv()
                if kind == "done":
                    return found
                if kind == "problem":
                    found.append(text)
                else:
                    doing = text
        except EOFError:
            return [*found, f"its process died while {doing}"]
        return [*found, f"no answer within {timeout:g} s while {doing}"]

    def end(self) -> None:
        if self._process.pid is not None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join(5)
        self._news.close()


def _main(destination: Destination, run: RunInfo, news: Connection) -> None:
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):  # it may neither prompt nor print into the answer
        os.dup2(nowhere, stream)
    try:
        for problem in _try(destination, run, lambda doing: news.send(("doing", doing))):
            news.send(("problem", str(problem)))
    except Exception as error:
        own = isinstance(error, TelemetryError)
        news.send(("problem", str(error) if own else f"{type(error).__name__}: {error}"))
    news.send(("done", ""))


def _try(destination: Destination, run: RunInfo, doing: Callable[[str], None]) -> Iterator[str]:
    doing("importing its SDK")
    require_modules(f"logger.{run.key}", destination.requires, load=True)
    doing("looking for its backend")
    paths = {k: v for k, v in option_values(destination).items() if isinstance(v, Path)}
    problems = list(destination.diagnose())
    yield from problems or (
        p for path in paths.values() if not path.is_file() for p in unwritable(path)
    )

    lineage = type(destination).__mro__
    ours = [
        cls.__name__
        for cls in lineage
        if cls.__module__.startswith("burn_telemetry._destinations.")
    ]
    if ours:
        changes = _KEPT_LOCAL.get(ours[0])
    else:
        # Only its author knows what `open` leaves in its backend, and says so with `diagnose`.
        changes = {} if type(destination).diagnose is Destination.diagnose else None
    if changes is None or problems:
        return
    doing("opening")
    changes = changes | {name: _stand_in(path, run.dir / name) for name, path in paths.items()}
    local = dataclasses.replace(destination, **changes) if changes else destination
    local.before_open(run)
    local.open(run)
    if ours:
        doing("writing")
        local.write([Scalars(0, 0, time.time(), Level.FIT, {}, ("check",), (1.0,))])
    doing("closing")
    local.flush()
    local.close("finished")


def _stand_in(path: Path, folder: Path) -> Path:
    """A throwaway twin of `path`, which may be something to read as well as to write."""
    folder.mkdir()
    twin = folder / (path.name or "root")
    if path.is_dir():
        twin.mkdir()
    elif path.is_file() and path.stat().st_size <= _LARGEST_COPY:
        shutil.copyfile(path, twin)
    return twin
