"""Trying one destination without leaving a trace, in a process that can be ended if it hangs."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.output_files import unwritable
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.options import option_values
from burn_telemetry._model.records import Level, Scalars
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._process.channel import Channel
from burn_telemetry._process.supervisor import Subprocess
from burn_telemetry._process.warden import CAN_FORK

Compose = Callable[[], tuple[dict[str, Destination], object]]

RUN_NAME = "burn-telemetry-check"
_LARGEST_COPY = 1 << 20


class Trial:
    """Starts at once, so that all destinations are tried at the same time.

    A user's own class need not be one that can be pickled. So the process is a fork, or else it
    calls `compose`, which is pickled, to make the destinations again.
    """

    def __init__(self, destination: Destination, run: RunInfo, compose: Compose) -> None:
        if CAN_FORK:
            self._process = Subprocess(partial(_main, destination, run), quiet=True, fork=True)
        else:
            self._process = Subprocess(_compose_and_try, quiet=True)
            with contextlib.suppress(EOFError):  # `problems` says that it has died
                self._process.channel.send(compose, run)
        self._started = time.monotonic()

    def problems(self, timeout: float) -> list[str]:
        found: list[str] = []
        doing = "starting"
        try:
            while True:
                match self._process.channel.receive(self._started + timeout - time.monotonic()):
                    case "problem", text:
                        found.append(text)
                    case "doing", text:
                        doing = text
                    case _:
                        return found
        except EOFError:
            return [*found, f"its process died while {doing}"]
        except TimeoutError:
            return [*found, f"no answer within {timeout:g} s while {doing}"]

    def end(self) -> None:
        self._process.close()


def _compose_and_try(channel: Channel) -> None:
    compose, run = channel.receive()
    _main(compose()[0][run.key], run, channel)


def _main(destination: Destination, run: RunInfo, channel: Channel) -> None:
    try:
        for problem in _try(destination, run, partial(channel.send, "doing")):
            channel.send("problem", str(problem))
    except Exception as error:
        own = isinstance(error, TelemetryError)
        channel.send("problem", str(error) if own else f"{type(error).__name__}: {error}")
    channel.send("done")


def _try(destination: Destination, run: RunInfo, doing: Callable[[str], None]) -> Iterator[str]:
    doing("importing its SDK")
    require_modules(f"logger.{run.key}", destination.requires, load=True)
    doing("looking for its backend")
    paths = {k: v for k, v in option_values(destination).items() if isinstance(v, Path)}
    problems = list(destination.diagnose())
    yield from problems or (
        p for path in paths.values() if not path.is_file() for p in unwritable(path)
    )

    harmless = destination.trial_options is not None
    # A class that diagnoses itself may have done so because `open` leaves a trace in its backend.
    if problems or not (harmless or type(destination).diagnose is Destination.diagnose):
        return
    doing("opening")
    changes = dict(destination.trial_options or {})
    changes |= {name: _stand_in(path, run.dir / name) for name, path in paths.items()}
    local = dataclasses.replace(destination, **changes) if changes else destination
    local.before_open(run)
    local.open(run)
    if harmless:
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
