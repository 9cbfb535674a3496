"""Catching what the code under test logs."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.memory import Memory
from burn_telemetry._model.records import End, Record, Start
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._read.history import History
from burn_telemetry._run import internal, opening
from burn_telemetry._run.run import Run


@contextlib.contextmanager
def capture() -> Iterator[History]:
    """Gives a `History` of all that is logged inside, which is up to date whenever it is read.

    `bt.current()` finds a run. A run that the code opens itself opens none of its destinations,
    and the history then has its name, config and status. No file is left.

    Example:
        >>> with bt.testing.capture() as history:
        ...     bt.current().log({"loss": 0.5})
        >>> history.last["loss"]
        0.5
    """
    with tempfile.TemporaryDirectory(prefix="burn-telemetry-") as folder:
        recording, error = _Recording(Path(folder)), None
        opening.diversions.append(recording.divert)
        try:
            Run(name="captured")
            yield cast("History", _LiveHistory(recording))
        except BaseException as raised:
            error = raised
            raise
        finally:
            opening.diversions.remove(recording.divert)
            with contextlib.ExitStack() as stack:  # closes each, even if one raises
                for run in recording.open_runs():
                    stack.callback(internal.end, run, error)


class _Recording:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = itertools.count()
        self.memories: list[_Listener] = []
        #: What all runs have logged.
        self.records: list[Record] = []

    def divert(self, settings: Telemetry) -> tuple[dict[str, Destination], Telemetry]:
        return {"memory": _Listener(recording=self)}, dataclasses.replace(
            settings,
            dir=self._folder / str(next(self._numbers)),
            attach=None,
            process_hooks=False,
            system_metrics=None,
            save_code="none",
            capture_output=False,
        )

    def open_runs(self) -> list[Run]:
        return [run for run in internal.open_runs() if run.dir.is_relative_to(self._folder)]

    def history(self) -> History:
        for run in self.open_runs():
            run.flush()
        main = [memory for memory in self.memories if memory.run.dir.parent == self._folder][-1]
        if main.count == len(self.records):
            return main.history
        together = Memory()
        together.before_open(main.run)
        together.write(list(self.records))
        together.close(main.history.status)
        return together.history


@dataclasses.dataclass(kw_only=True, eq=False)
class _Listener(Memory):
    recording: _Recording

    def before_open(self, run: RunInfo) -> None:
        super().before_open(run)
        self.run, self.count = run, 0
        if not any(memory is self for memory in self.recording.memories):
            self.recording.memories.append(self)

    def write(self, records: Sequence[Any]) -> None:
        super().write(records)
        logged = [record for record in records if type(record) not in (Start, End)]
        self.count += len(logged)
        self.recording.records += logged


class _LiveHistory:
    """Passes for a `History`, by handing on every attribute, `__class__` too, to a new one."""

    def __init__(self, recording: _Recording) -> None:
        self.recording = recording

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "recording").history(), name)

    def __repr__(self) -> str:
        return self.__repr__()
