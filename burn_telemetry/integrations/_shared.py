"""What the adapters have in common: finding their framework and their run."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._run import internal
from burn_telemetry._run.current import current
from burn_telemetry._run.run import Run


def import_framework(*modules: str) -> ModuleType:
    """Of modules that would each do, the one whose package is in use, or else is installed."""
    packages = {module.partition(".")[0]: module for module in modules}
    for usable in (sys.modules.get, importlib.util.find_spec):
        for package, module in packages.items():
            if usable(package):
                return importlib.import_module(module)
    wanted = next(iter(packages))
    raise ModuleNotFoundError(
        f"this adapter of burn-telemetry needs {wanted}. Install it: pip install {wanted}",
        name=wanted,
    )


class AdapterRun:
    """The run an adapter logs to: the one it was given, or else the one that is open."""

    def __init__(self, run: Run | None) -> None:
        if not isinstance(run, Run | None):
            raise TypeError(
                f"run must be what bt.start(cfg) or bt.Run(...) returned, not {type(run).__name__}"
            )
        if run is not None and not run.id:
            raise TelemetryError("no run is open: an adapter needs one from bt.start or bt.Run")
        self._given = run
        self._last: Run | None = None

    @property
    def run(self) -> Run:
        if self._given is not None:
            return self._given
        # Frameworks ask for a logger's folder after the run has closed, too.
        if self._last is None or internal.open_runs():
            self._last = current()
        return self._last

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned process has no open run, so this one travels with the adapter.
        return AdapterRun, (self.run if internal.open_runs() else self._given,)


def may_log(run: Run, is_rank_zero: bool) -> bool:
    """Ranks forked or spawned from one process share its journal, so only the first may log."""
    return is_rank_zero or internal.rank_of(run) > 0
