"""The latest value of each metric, and its average over the epoch."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from operator import attrgetter

from burn_telemetry._destinations.console.pace import Speedometer
from burn_telemetry._destinations.console.words import clipped, duration, number, short
from burn_telemetry._model.records import Level
from burn_telemetry._model.values import Number, Value
from burn_telemetry.records import Definition, Scalars

MOST_IN_A_LINE = 40
_MOST_NAMES = 2000
_values = attrgetter("values")


class LatestValues:
    def __init__(self, definitions: Mapping[str, Definition], *, averages: bool) -> None:
        self.pace = Speedometer()
        self.definitions = definitions
        self.latest: dict[str, Number] = {}
        #: Batch values that no line has shown yet. Media are in their short forms.
        self.unshown: dict[str, Number | str] = {}
        self.time = 0.0
        self._averages = averages
        self._totals: dict[str, tuple[float, int]] = {}

    def take_rows(self, rows: Sequence[Scalars]) -> None:
        """Rows of one level and one epoch. The work per row is kept to a minimum."""
        if rows[0].epoch != self.pace.epoch:
            self._totals.clear()
        groups: dict[int, list[Scalars]] = {}
        for row in rows:
            # Rows of one shape share their tuple of names. Re-inserted, to sort by the last row.
            shape = id(row.names)
            group = groups[shape] = groups.pop(shape, [])
            group.append(row)
        self.pace.note(rows[0])
        for group in groups.values():
            last = group[-1]
            self.pace.note(last)
            values = dict(zip(last.names, last.values, strict=True))
            self.latest.update(values)
            if last.level is Level.BATCH:
                self.unshown.update(values)
                if self._averages:
                    self._add(last.names, zip(*map(_values, group), strict=True))
        self.time = rows[-1].time
        for table in (self.latest, self.unshown, self._totals):
            # Names that hold a step or a sample's id would otherwise pile up.
            for name in list(islice(table, max(0, len(table) - _MOST_NAMES))):
                del table[name]

    def average(self, name: str) -> float | None:
        total, count = self._totals.get(name, (0.0, 0))
        return total / count if count > 1 else None

    def pairs(self, values: Mapping[str, Number | Value | str]) -> list[str]:
        """Numbers first, as those are what a reader must not miss."""
        names = sorted(values, key=lambda name: not isinstance(values[name], int | float))
        parts = [
            f"{clipped(name, 80)} {short(values[name], self.definitions.get(name))}"
            for name in names[:MOST_IN_A_LINE]
        ]
        return parts + [f"{len(names) - len(parts)} more"] * (len(names) > len(parts))

    def speeds(self, names: Iterable[str]) -> list[str]:
        """Steps a second are left out beside a rate that the program measures itself."""
        speeds = self.pace.speeds()
        if any(self._is_rate(name) for name in names):
            speeds.pop("steps/s", None)
        return [f"{number(speed)} {unit}" for unit, speed in speeds.items()]

    def time_left(self) -> list[str]:
        if stalled := self.pace.seconds_stalled(time.time()):
            return [f"last step {duration(stalled)} ago"]
        left = self.pace.seconds_left()
        return [f"{duration(left)} left"] if left else []

    def _is_rate(self, name: str) -> bool:
        definition = self.definitions.get(name)
        return definition is not None and definition.reduce == "rate"

    def _add(self, names: Sequence[str], columns: Iterable[Sequence[Number]]) -> None:
        for name, column in zip(names, columns, strict=True):
            total, count = self._totals.get(name, (0.0, 0))
            self._totals[name] = (total + sum(column), count + len(column))
