"""A sweep's numbers as one table with a row a point, made run by run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from burn_telemetry._compare.discovery import Entry
from burn_telemetry._compare.keys import text_of, values_of, varied_keys
from burn_telemetry._journal.blocks import Array
from burn_telemetry._read.columns import Columns, Series
from burn_telemetry._read.history import numbers_only
from burn_telemetry._read.load import read_columns

_POINT = ("name", "step", "epoch", "time", "value")
_RUN = ("run", "run_id", "status")


def columns_of(entry: Entry) -> Columns:
    """All that rank zero logged. Damage that only a whole read shows joins `entry.problems`."""
    if entry.state is None:
        return Columns()
    segments = [segment for segment in entry.state.segments if segment.rank == 0]
    columns, problems = read_columns(entry.state.folder, segments)
    entry.problems += [problem for problem in problems if problem not in entry.problems]
    return columns


def numbers_of(columns: Columns, names: Iterable[str]) -> Iterator[Series]:
    return filter(len, (numbers_only(columns.unresolved(name)) for name in names))


def key_title(key: str, taken: Collection[str]) -> str:
    """A swept key's column, with a prefix if one of ours has its name, as `epoch` does."""
    return f"config/{key}" if key in taken or key.startswith("counters/") else key


class PointFrame:
    """The table's columns, which are known before any point is read."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._counters = sorted({name for entry in entries for name in entry.summary.counters})
        keys = varied_keys(entries)
        values = [values_of(entry, keys) for entry in entries]
        self._keys = {key: _common_type([own.get(key) for own in values]) for key in keys}
        #: The columns that are the same for all points of a run, with their types.
        self.labels: dict[str, type] = dict.fromkeys(_RUN, str)
        self.labels |= {key_title(key, _RUN + _POINT): kind for key, kind in self._keys.items()}
        self.titles = [*self.labels, *_POINT, *(f"counters/{name}" for name in self._counters)]

    def labels_of(self, entry: Entry) -> list[Any]:
        values = values_of(entry, self._keys)
        labels = [entry.name, entry.id, entry.status]
        for key, kind in self._keys.items():
            value = values.get(key)
            labels.append(None if value is None else text_of(value) if kind is str else kind(value))
        return labels

    def arrays_of(self, series: Series) -> list[Array]:
        """The columns after `name`."""
        absent = np.broadcast_to(np.nan, len(series))
        counters = [series.counters.get(name, absent) for name in self._counters]
        return [series.step, series.epoch, series.time, series.value, *counters]


def _common_type(values: list[Any]) -> type:
    given = [value for value in values if value is not None]
    kinds = set(map(type, given))
    if kinds == {bool}:
        return bool
    if kinds == {int}:
        return int if all(abs(value) < 1 << 63 for value in given) else str
    return float if kinds and kinds <= {int, float} else str
