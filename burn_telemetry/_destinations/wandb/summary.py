"""The run's summary: each metric's last value, and its best if it has a goal.

W&B's own would be lost on resume, and spoilt by one NaN.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from burn_telemetry._destinations.wandb import wandb_names
from burn_telemetry._destinations.wandb.history_rows import Row
from burn_telemetry._model.values import Number
from burn_telemetry.records import CurveSummary, Definition, Media, Retract, Scalars


class WandbSummary:
    def __init__(self) -> None:
        self._last: dict[str, object] = {}
        self._extremes: dict[str, tuple[Number, Number]] = {}
        self._media_steps: dict[str, int] = {}
        self._changed: set[str] = set()
        self._newest: Scalars | Media | None = None

    def add(self, rows: Iterable[Row], *, attached: bool = False) -> None:
        """An attached job's rows do not move the run's step."""
        tables: dict[tuple[str, ...], list[tuple[Number, ...]]] = {}
        for _, record, shown in rows:
            self._newest = self._newest if attached else record
            if isinstance(record, Scalars):
                self._last.update(zip(record.names, record.values, strict=True))
                tables.setdefault(record.names, []).append(record.values)
            elif shown is not None:
                self._set(record.name, shown)
                self._media_steps[record.name] = record.step
        for metrics, table in tables.items():
            self._changed.update(metrics)
            for name, column in zip(metrics, zip(*table, strict=True), strict=True):
                low, high = self._extremes.get(name, (math.inf, -math.inf))
                # A NaN is never less or greater, so it is passed over unless it comes first.
                self._extremes[name] = min(low, *column), max(high, *column)

    def restate(self, record: Retract | CurveSummary) -> None:
        """Points that were taken back stay in W&B's charts, but must not be the last or best."""
        if isinstance(record, Retract):
            shown = ((name, self._media_steps.get(name)) for name in record.names)
            for name, step in shown:
                if step is not None and record.step <= step <= record.last_step:
                    self._set(name, None)
            return
        for name in self._extremes.keys() - record.values.keys():
            self._set(name, None)
            del self._extremes[name]
        for name in self._extremes:
            last, low, high = record.values[name]
            self._set(name, last)
            self._extremes[name] = (
                math.inf if low is None else low,
                -math.inf if high is None else high,
            )

    def _set(self, name: str, last: object) -> None:
        self._last[name] = last
        self._changed.add(name)

    def redefine(self, name: str) -> None:
        if name in self._last:
            self._changed.add(name)

    def news(self, definitions: Mapping[str, Definition]) -> dict[str, object]:
        """What changed since the last call, by W&B's keys."""
        changed, self._changed = self._changed, set()
        news = {wandb_names.key(name): self._value(name, definitions.get(name)) for name in changed}
        if news and self._newest is not None:
            record = self._newest
            keys, values = wandb_names.clock_keys(record.counters), wandb_names.clock_values(record)
            news.update(zip(keys, values, strict=True))
        return news

    def _value(self, name: str, definition: Definition | None) -> object:
        low, high = self._extremes.get(name, (math.inf, -math.inf))
        if definition is None or not definition.goal or low > high:
            return self._last[name]
        return {
            definition.goal: low if definition.goal == "min" else high,
            "last": self._last[name],
        }
