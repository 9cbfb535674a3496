"""Everything one run logged."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterable
from functools import cached_property
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._read.columns import Columns, Series, object_array

if TYPE_CHECKING:
    import pandas as pd

PANDAS = {"pandas": "burn-telemetry[pandas]"}


def unknown_name(name: str, names: Iterable[str]) -> str:
    """The message for a name that was never logged."""
    known = sorted(names)
    near = difflib.get_close_matches(name, known, 5) or [n for n in known if name in n][:5]
    if near:
        return f"nothing is logged as {name!r}; did you mean {', '.join(map(repr, near))}?"
    listed = ", ".join(map(repr, known[:20])) + (", ..." if len(known) > 20 else "")
    return f"nothing is logged as {name!r}; the names are: {listed or 'none'}"


class History:
    """A run as it was when it was read. `bt.load` and `Memory.history` make one."""

    def __init__(
        self,
        run: RunIdentity,
        status: str,
        columns: Columns,
        problems: Iterable[str] = (),
        *,
        error: str | None = None,
    ) -> None:
        self.name = run.name
        self.id = run.id
        self.dir = run.dir
        self.status = status
        #: The traceback or cause of a run that did not finish.
        self.error = error
        self.config = run.config
        self.overrides = run.overrides
        self.environment = run.environment
        self.sweep = run.sweep
        self.tags = run.tags
        self.params = columns.params
        self.definitions = columns.definitions
        #: Artifact or alias to its stored file or folder.
        self.artifacts = {name: Path(realpath(path)) for name, path in columns.artifacts.items()}
        #: Damage found while reading; everything intact around it is here.
        self.problems = list(problems)
        self._columns = columns

    def __repr__(self) -> str:
        return f"<History {self.name!r}: {self.status}, {len(self.names)} names>"

    @cached_property
    def names(self) -> list[str]:
        return self._columns.names()

    @cached_property
    def last(self) -> dict[str, Any]:
        """Each name's most recent value."""
        columns = self._columns
        return {n: columns.resolve(columns.unresolved(n).value.item(-1)) for n in self.names}

    def series(self, name: str) -> Series:
        """All values of `name`, with their steps, epochs, times and counters."""
        series = self._columns.unresolved(name)
        if not len(series):
            raise ValueError(unknown_name(name, self.names))
        if series.value.dtype != object:
            return series
        values = object_array([self._columns.resolve(value) for value in series.value])
        return dataclasses.replace(series, value=values)

    def to_frame(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """One row a point: `name`, `step`, `epoch`, `time`, `value`, and `counters/<name>`.

        Without `names` it holds all numbers; other values come only when they are named.
        """
        require_modules("to_frame", PANDAS)
        import pandas as pd

        if names is None:
            every = [numbers_only(self._columns.unresolved(name)) for name in self.names]
        else:
            every = [self.series(n) for n in ([names] if isinstance(names, str) else names)]
        frames = [
            pd.DataFrame(
                {"name": s.name, "step": s.step, "epoch": s.epoch, "time": s.time, "value": s.value}
                | {f"counters/{name}": column for name, column in s.counters.items()}
            )
            for s in every
            if len(s)
        ]
        if not frames:
            return pd.DataFrame(columns=["name", "step", "epoch", "time", "value"])
        return pd.concat(frames, ignore_index=True)


def numbers_only(series: Series) -> Series:
    if series.value.dtype != object:
        return series
    keep = np.array([isinstance(value, int | float) for value in series.value], bool)
    counters = {name: column[keep] for name, column in series.counters.items()}
    clocks = (series.step[keep], series.epoch[keep], series.time[keep])
    return Series(series.name, series.value[keep].astype(float), *clocks, counters)
