"""What the adapters have in common: finding their framework and their run."""

from __future__ import annotations

import importlib
import importlib.util
import signal
import sys
from types import ModuleType
from typing import Any

from burn_telemetry._run import registry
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


class Target:
    """The run an adapter logs to: the one it was given, or else the one that is open."""

    def __init__(self, run: Run | None) -> None:
        if not isinstance(run, Run | None):
            raise TypeError(
                f"run must be what bt.start(cfg) or bt.Run(...) returned, not {type(run).__name__}"
            )
        self._given = run
        self._last: Run | None = None

    @property
    def run(self) -> Run:
        if self._given is not None:
            return self._given
        # Frameworks ask for a logger's folder after the run has closed, too.
        if self._last is None or registry.open_runs():
            self._last = registry.current()
        return self._last

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned process has no open run, so this one travels with the adapter.
        return Target, (self.run if registry.open_runs() else self._given,)


def may_log(run: Run, is_rank_zero: bool) -> bool:
    """Ranks forked or spawned from one process share its journal, so only the first may log."""
    return is_rank_zero or run._rank > 0


def heard_sigterm(run: Run) -> bool:
    return run._session is not None and run._session._signal == signal.SIGTERM


def stopped_for_sigterm(run: Run) -> None:
    """Says that the steps logged since the signal were a wind-down, not training that went on."""
    if run._session is not None:
        run._session.note_signal(signal.SIGTERM)
