"""Progress on the terminal, or in a job's log."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.console.printer import Printer
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import option
from burn_telemetry.records import Alert, Record, Rollback


@dataclass(kw_only=True)
class Console(Destination):
    """Shows a live display on a terminal, and plain throttled lines anywhere else.

    Args:
        exclude: Globs on names that are left out.
        every: Seconds between plain lines of batch values.
        live: Use the live display on a terminal. False gives plain lines there.
        stream: Where it writes.
        config: Print the config at the start, and parameters as they come.
    """

    exclude: Sequence[str] = option(("system/*",), "Globs on names that are left out.")
    every: float = option(10.0, "Seconds between plain lines of batch values.")
    live: bool = option(True, "Use the live display on a terminal. False gives plain lines there.")
    stream: Literal["stdout", "stderr"] = option("stdout", "Where it writes.")
    config: bool = option(False, "Print the config at the start, and parameters as they come.")

    also_takes = (Alert, Rollback)
    follows_rewinds = False
    ends_with_process = True
    trial_options: ClassVar[Mapping[str, Any]] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.every >= 0:
            raise ConfigError(f"Console.every must be 0 or more, not {self.every}")
        self._printer: Printer | None = None

    @property
    def interval(self) -> float:
        live = self._printer is not None and self._printer.is_live
        return 0.25 if live else min(max(self.every, 0.05), 1.0)

    def before_open(self, run: RunInfo) -> None:
        # On the starting thread: later on, the program may have redirected the stream for a while.
        self._printer = Printer(
            run,
            getattr(sys, self.stream),
            every=self.every,
            live=self.live and not (self.ranks == "all" and run.world_size > 1),
            config=self.config,
        )

    def open(self, run: RunInfo) -> None:
        if self._printer is None or self._printer.run is not run:
            self.before_open(run)
        if self._printer is not None:
            self._printer.open()

    def write(self, records: Sequence[Record]) -> None:
        if self._printer is not None:
            self._printer.take(records)

    def flush(self) -> None:
        if self._printer is not None:
            self._printer.show()

    def close(self, status: str) -> None:
        printer, self._printer = self._printer, None
        if printer is not None:
            printer.close(status)
