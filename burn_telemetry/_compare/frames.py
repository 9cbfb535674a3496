"""A sweep's numbers as one table with a row a point, made run by run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from burn_telemetry._compare.criterion import matching, metric_names
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.keys import text_of, values_of, varied_keys
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.tables import key_title
from burn_telemetry._journal.blocks import Array
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._read.columns import Columns, Series
from burn_telemetry._read.history import numbers_only
from burn_telemetry._read.journals import read_columns

#: Rows that share their first cells: those cells, and the other columns.
Piece = tuple[list[Any], list[Array]]

_NUMBERS = {"step": int, "epoch": int, "time": float, "value": float}
_RUN = ("run", "run_id", "status")


def columns_of(entry: Entry, rank: int | None = None) -> Columns:
    """All of a run, or of one rank. Damage that only a whole read shows joins `entry.problems`."""
    if entry.state is None:
        return Columns()
    segments = [segment for segment in entry.state.segments if rank in (None, segment.rank)]
    columns, problems = read_columns(entry.state.folder, segments)
    entry.problems += [problem for problem in problems if problem not in entry.problems]
    return columns


def numbers_of(columns: Columns, names: Iterable[str], all: bool = False) -> Iterator[Series]:
    return filter(len, (numbers_only(columns.unresolved(name, all=all)) for name in names))


def sources(entries: Sequence[Entry], rank: int | str) -> list[tuple[Entry, int]]:
    """Each entry with each of its ranks that `rank`, a number or "all", asks for."""
    if rank != "all" and type(rank) is not int:
        raise TelemetryError(f"the rank must be a number or 'all', not {rank!r}")
    found = [
        (entry, each)
        for entry in entries
        if entry.state
        for each in sorted({segment.rank for segment in entry.state.segments})
        if rank in ("all", each)
    ]
    if not found and rank not in (0, "all"):
        raise TelemetryError(f"no run has a journal of rank {rank}")
    return found


class PointFrame:
    """The table's columns are known before its rows are made.

    With `all`, it has the points that were replaced or rewound too, and the attempt of each.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        patterns: Sequence[str] = (),
        *,
        all: bool = False,
        rank: int | str = 0,
    ) -> None:
        self._sources, self._all, self._ranked = sources(entries, rank), all, rank != 0
        names = dict.fromkeys(metric_names(entries))
        counters = {name for entry in entries for name in entry.summary.counters}
        # Summaries know only the curves of rank zero.
        for entry, each in track(self._sources, "looking for names") if all or rank else ():
            columns = columns_of(entry, each if self._ranked else None)
            for series in numbers_of(columns, columns.names(all=all), all):
                names[series.name] = None
                counters.update(series.counters)
        self._names, self._counters = self._chosen(patterns, list(names)), sorted(counters)
        keys = varied_keys(entries)
        values = [values_of(entry, keys) for entry in entries]
        self._keys = {key: _common_type([own.get(key) for own in values]) for key in keys}
        #: The columns that are the same for all points of a run, with their types.
        self.labels: dict[str, type] = dict.fromkeys(_RUN, str) | ({"rank": int} if rank else {})
        #: The columns that differ from point to point, after `name`.
        self.numbers = dict(_NUMBERS) | ({"attempt": int} if all else {})
        taken = (*self.labels, "name", *self.numbers)
        self.labels |= {key_title(key, taken): kind for key, kind in self._keys.items()}
        counted = (f"counters/{name}" for name in self._counters)
        self.titles = [*self.labels, "name", *self.numbers, *counted]

    def pieces(self) -> Iterator[Piece]:
        """One for each curve."""
        for entry, rank in track(self._sources, "reading points"):
            labels = self._labels_of(entry, rank)
            columns = columns_of(entry, rank if self._ranked else None)
            for series in numbers_of(columns, self._names, self._all):
                absent = np.broadcast_to(np.nan, len(series))
                counters = [series.counters.get(name, absent) for name in self._counters]
                numbers = [getattr(series, name) for name in self.numbers]
                yield [*labels, series.name], [*numbers, *counters]

    def _chosen(self, patterns: Sequence[str], numbers: Sequence[str]) -> list[str]:
        for pattern in patterns:
            try:
                matching([pattern], numbers)
            except TelemetryError:
                media = {name for source in self._sources for name in columns_of(*source).names()}
                name = matching([pattern], [*numbers, *sorted(media)])[0]
                raise TelemetryError(
                    f"{name!r} is no number, so a table has no row for it: "
                    "`export --media FOLDER` writes such values as files"
                ) from None
        return matching(patterns, numbers)

    def _labels_of(self, entry: Entry, rank: int) -> list[Any]:
        values = values_of(entry, self._keys)
        labels = [entry.name, entry.id, entry.status, *([rank] if self._ranked else [])]
        for key, kind in self._keys.items():
            value = values.get(key)
            labels.append(None if value is None else text_of(value) if kind is str else kind(value))
        return labels


def _common_type(values: list[Any]) -> type:
    given = [value for value in values if value is not None]
    kinds = set(map(type, given))
    if kinds == {bool}:
        return bool
    if kinds == {int}:
        return int if all(abs(value) < 1 << 63 for value in given) else str
    return float if kinds and kinds <= {int, float} else str
